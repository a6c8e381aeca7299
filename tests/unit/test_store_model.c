/* Random tables, built by several threads in a random order, against plain concatenation. */
#include "support/store_rig.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_COLUMNS = 4,
    MAX_SHARDS = 24,
    MAX_THREADS = 4,
    LEVELS = 3,
    NOISE_BYTES = 1 << 20
};

/* Rows of one column, in one shard or in all. */
struct rows {
    uint64_t *lengths[LEVELS];
    size_t counts[LEVELS];
    uint8_t *values;
    size_t value_bytes;
};

struct column {
    char name[8];
    struct ws_type type;
    unsigned flags;
    uint64_t fixed_lengths[LEVELS]; /* 0 where they vary */
};

struct shard {
    char path[16];
    uint64_t rows;
    bool discarded;
    bool lacks[MAX_COLUMNS];
    struct rows columns[MAX_COLUMNS];
};

struct model {
    struct rig *rig;
    size_t column_count;
    size_t shard_count;
    size_t thread_count;
    struct column columns[MAX_COLUMNS];
    struct shard shards[MAX_SHARDS];
    size_t order[MAX_SHARDS];
    atomic_size_t next;
    atomic_int failure;
};

static uint8_t noise[2 * NOISE_BYTES];

static uint64_t below(uint64_t *random, uint64_t bound)
{
    return rig_random(random) % bound;
}

static void *grown(void *data, size_t bytes)
{
    data = realloc(data, bytes + 1);
    if (!data)
        abort();
    return data;
}

static void draw_column(struct column *column, uint64_t *random, uint64_t scale)
{
    static const char *const types[] = {"int16",   "float32[3]", "int64[*]",    "binary",
                                        "text[*]", "int8[*,*]",  "uint16[*,2]", "binary[*,*]"};
    column->type = rig_type(types[below(random, WS_COUNT_OF(types))]);
    unsigned levels = ws_type_levels(&column->type);
    if (!levels && scale > 1)
        column->type.shape[column->type.ndim++] = scale / 8 + 1;
    column->flags = (unsigned)below(random, levels ? 8 : 4);
    for (unsigned level = 0; level < levels; level++)
        column->fixed_lengths[level] = below(random, 3);
}

static void draw_rows(struct rows *rows, const struct column *column, uint64_t items,
                      uint64_t *random, uint64_t scale)
{
    unsigned levels = ws_type_levels(&column->type);
    uint64_t each = ws_type_value_bytes(&column->type);
    for (unsigned level = 0; level < levels; level++) {
        uint64_t fixed = column->fixed_lengths[level];
        uint64_t bound = level + 1 == levels ? 4 + scale / each : 4;
        rows->counts[level] = items;
        rows->lengths[level] = grown(NULL, items * sizeof(uint64_t));
        items = 0;
        for (size_t i = 0; i < rows->counts[level]; i++)
            items += rows->lengths[level][i] = fixed ? fixed : below(random, bound);
    }
    rows->value_bytes = items * each;
    rows->values = grown(NULL, rows->value_bytes);
    for (size_t done = 0; done < rows->value_bytes; done += NOISE_BYTES)
        memcpy(rows->values + done, noise + below(random, NOISE_BYTES),
               ws_min(NOISE_BYTES, rows->value_bytes - done));
}

/* `scale` is about the bytes of a row, so a large one reaches the paths of large columns. */
static void draw(struct model *model, uint64_t random, uint64_t scale)
{
    *model = (struct model){0};
    model->column_count = 1 + below(&random, MAX_COLUMNS);
    model->shard_count = 1 + below(&random, scale > 1 ? 6 : MAX_SHARDS);
    model->thread_count = 1 + below(&random, MAX_THREADS);
    for (size_t c = 0; c < model->column_count; c++) {
        snprintf(model->columns[c].name, sizeof model->columns[c].name, "c%c", (char)('0' + c));
        draw_column(&model->columns[c], &random, scale);
    }
    bool shuffled = below(&random, 2);
    for (size_t s = 0; s < model->shard_count; s++) {
        struct shard *shard = &model->shards[s];
        snprintf(shard->path, sizeof shard->path, "shard_%c", (char)('a' + s));
        shard->rows = below(&random, 6) ? 1 + below(&random, 40) : 0;
        shard->discarded = !below(&random, 5);
        for (size_t c = 0; c < model->column_count; c++) {
            shard->lacks[c] = (model->columns[c].flags & WS_COLUMN_OPTIONAL) && !below(&random, 4);
            if (!shard->lacks[c])
                draw_rows(&shard->columns[c], &model->columns[c], shard->rows, &random, scale);
        }
        size_t other = shuffled ? below(&random, s + 1) : s;
        model->order[s] = model->order[other];
        model->order[other] = s;
    }
}

static void free_rows(struct rows *rows)
{
    for (unsigned level = 0; level < LEVELS; level++)
        free(rows->lengths[level]);
    free(rows->values);
}

static void free_model(struct model *model)
{
    for (size_t s = 0; s < model->shard_count; s++)
        for (size_t c = 0; c < model->column_count; c++)
            free_rows(&model->shards[s].columns[c]);
}

static int write_rows(struct ws_builder *builder, const struct rows *rows, uint64_t random,
                      struct ws_error *err)
{
    int rc = 0;
    for (size_t done = 0, bytes; !rc && done < rows->value_bytes; done += bytes) {
        bytes = 1 + below(&random, (uint64_t)1 << below(&random, 22));
        bytes = ws_min(bytes, rows->value_bytes - done);
        uint8_t *place;
        if (below(&random, 2)) {
            rc = ws_builder_append(builder, rows->values + done, bytes, err);
            continue;
        }
        rc = ws_builder_reserve(builder, bytes + 9, &place, err);
        if (!rc) {
            memset(place + bytes, 0xff, 9);
            memcpy(place, rows->values + done, bytes);
            ws_builder_commit(builder, bytes);
        }
    }
    for (unsigned level = LEVELS; level--;)
        for (size_t i = 0; !rc && i < rows->counts[level]; i++)
            rc = ws_builder_add_length(builder, level, rows->lengths[level][i], err);
    return rc;
}

static int write_shard(struct model *model, size_t index)
{
    const struct shard *shard = &model->shards[index];
    struct ws_piece *piece = NULL;
    struct ws_error err;
    int rc = ws_piece_open(model->rig->table, index, shard->path, &piece, &err);
    for (size_t c = 0; !rc && c < model->column_count; c++) {
        const struct column *column = &model->columns[c];
        struct ws_builder *builder;
        if (shard->lacks[c])
            continue;
        rc = ws_piece_add_column(piece, column->name, &column->type, column->flags, &builder, &err);
        if (!rc)
            rc = write_rows(builder, &shard->columns[c], index * MAX_COLUMNS + c, &err);
    }
    if (!rc && !shard->discarded)
        return ws_piece_finish(piece, shard->rows, &err);
    ws_piece_discard(piece);
    return rc;
}

static void *write_shards(void *context)
{
    struct model *model = context;
    for (size_t i; !model->failure && (i = model->next++) < model->shard_count;) {
        int rc = write_shard(model, model->order[i]);
        if (rc)
            model->failure = rc;
    }
    return NULL;
}

static int build(struct model *model, struct rig *rig)
{
    rig->options.may_discard = true;
    rig->options.threads = (unsigned)model->thread_count;
    int rc = rig_open(rig);
    if (rc)
        return rc;
    model->rig = rig;
    model->next = 0;
    model->failure = 0;
    pthread_t threads[MAX_THREADS];
    size_t count = model->thread_count;
    for (size_t i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, write_shards, model), 0);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return model->failure ? model->failure : rig_finish(rig);
}

/* Gives false if no shard that was kept has rows of the column. */
static bool concatenate(const struct model *model, size_t c, struct rows *all)
{
    bool present = false;
    *all = (struct rows){0};
    for (size_t s = 0; s < model->shard_count; s++) {
        const struct shard *shard = &model->shards[s];
        const struct rows *rows = &shard->columns[c];
        if (shard->discarded || !shard->rows)
            continue;
        present |= !shard->lacks[c];
        for (unsigned level = 0; level < LEVELS; level++) {
            size_t count = shard->lacks[c] && !level ? shard->rows : rows->counts[level];
            all->lengths[level] = grown(all->lengths[level], (all->counts[level] + count) * 8);
            for (size_t i = 0; i < count; i++)
                all->lengths[level][all->counts[level]++] =
                    shard->lacks[c] ? 0 : rows->lengths[level][i];
        }
        all->values = grown(all->values, all->value_bytes + rows->value_bytes);
        if (rows->value_bytes)
            memcpy(all->values + all->value_bytes, rows->values, rows->value_bytes);
        all->value_bytes += rows->value_bytes;
    }
    return present;
}

static bool all_equal(const struct rows *rows, unsigned level)
{
    for (size_t i = 1; i < rows->counts[level]; i++)
        if (rows->lengths[level][i] != rows->lengths[level][0])
            return false;
    return rows->counts[level];
}

static struct ws_type expected_type(const struct column *column, const struct rows *all)
{
    struct ws_type type = column->type;
    if (!(column->flags & WS_COLUMN_INFER) || !type.depth)
        return type;
    if ((column->flags & WS_COLUMN_SQUEEZE) && all_equal(all, type.depth - 1) &&
        all->lengths[type.depth - 1][0] == 1)
        type.depth--;
    while (type.depth && !ws_type_is_bytes(&type) && all_equal(all, type.depth - 1)) {
        memmove(type.shape + 1, type.shape, type.ndim++ * sizeof type.shape[0]);
        type.shape[0] = all->lengths[--type.depth][0];
    }
    return type;
}

static void check_column(const struct rig *rig, const struct column *column, const struct rows *all)
{
    struct ws_type type = expected_type(column, all);
    char text[WS_TYPE_TEXT_BYTES];
    const struct ws_layout_column *got =
        rig_column(rig, column->name, ws_type_describe(&type, text));
    rig_check_range(rig, got->values, all->values, all->value_bytes);
    for (unsigned level = 0; level < ws_type_levels(&type); level++) {
        unsigned source = level < type.depth ? level : column->type.depth;
        const uint64_t *offsets = (const uint64_t *)(rig->base + got->offsets[level].offset);
        assert_int_equal(got->offsets[level].bytes, (all->counts[source] + 1) * 8);
        for (size_t i = 0; i < all->counts[source]; i++)
            assert_int_equal(offsets[i + 1] - offsets[i], all->lengths[source][i]);
    }
}

static void check(const struct model *model, const struct rig *rig)
{
    const struct ws_layout_shard *got = (const void *)(rig->base + rig->header->shards.offset);
    size_t kept = 0, columns = 0;
    for (size_t s = 0; s < model->shard_count; s++) {
        if (model->shards[s].discarded)
            continue;
        assert_string_equal(rig_string(rig, got[kept].path), model->shards[s].path);
        assert_int_equal(got[kept++].rows, model->shards[s].rows);
    }
    assert_int_equal(rig->header->shards.bytes, kept * sizeof *got);
    for (size_t c = 0; c < model->column_count; c++) {
        struct rows all;
        if (concatenate(model, c, &all)) {
            check_column(rig, &model->columns[c], &all);
            columns++;
        }
        free_rows(&all);
    }
    if (rig->header->rows)
        assert_int_equal(rig_column_count(rig), columns);
}

static void run_seeds(uint64_t count, uint64_t scale)
{
    static struct model model;
    for (uint64_t seed = 0; seed < count; seed++) {
        struct rig rig = {0};
        draw(&model, seed, scale);
        assert_ok(&rig, build(&model, &rig));
        check(&model, &rig);
        rig_close(&rig);
        free_model(&model);
    }
}

static void test_small_tables_equal_their_shards_end_to_end(void **state)
{
    (void)state;
    run_seeds(400, 1);
}

static void test_large_tables_equal_their_shards_end_to_end(void **state)
{
    (void)state;
    run_seeds(16, 900000);
}

/* Gives the number of runs that failed. A refusal of pages made ahead is harmless. */
static size_t sweep(struct model *model, bool keeps_failing, uint64_t stride)
{
    size_t failures = 0;
    for (uint64_t take = 1;; take += 1 + take / stride) {
        struct rig rig = {.failing_take = take, .keeps_failing = keeps_failing};
        int rc = build(model, &rig);
        if (rc)
            assert_int_equal(rc, WS_NO_MEMORY);
        else
            check(model, &rig);
        failures += rc != 0;
        rig_close(&rig);
        if (rig.takes < take)
            return failures;
    }
}

static void test_a_refused_take_fails_cleanly_or_changes_nothing(void **state)
{
    (void)state;
    static struct model model;
    for (uint64_t seed = 0; seed < 8; seed++) {
        bool large = seed < 2;
        draw(&model, seed, large ? 600000 : 4000);
        assert_true(sweep(&model, seed % 2, large ? 4 : 1000) > 0);
        free_model(&model);
    }
}

int main(void)
{
    uint64_t random = 0;
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)rig_random(&random);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_small_tables_equal_their_shards_end_to_end),
        cmocka_unit_test(test_large_tables_equal_their_shards_end_to_end),
        cmocka_unit_test(test_a_refused_take_fails_cleanly_or_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
