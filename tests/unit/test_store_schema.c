/* How the pieces of a table settle on one schema, and what is said when they cannot. */
#include "support/store_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    INFER = WS_COLUMN_INFER,
    FEATURE = WS_COLUMN_INFER | WS_COLUMN_SQUEEZE | WS_COLUMN_OPTIONAL,
    UNTYPED = WS_COLUMN_UNTYPED
};

struct column {
    const char *name;
    const char *type;
    const char *values;
    const char *lengths; /* one digit for each list; a slash starts the next level */
    unsigned flags;
};

static int fill(struct rig *rig, struct ws_piece *piece, uint64_t rows, const struct column *column)
{
    int rc = 0;
    for (; !rc && column->name; column++) {
        struct ws_type type = rig_type(column->type);
        struct ws_builder *builder;
        rc = ws_piece_add_column(piece, column->name, &type, column->flags, &builder, &rig->err);
        if (rc || !builder)
            continue;
        rc = ws_builder_append(builder, column->values, strlen(column->values), &rig->err);
        unsigned level = 0;
        for (const char *digit = column->lengths; !rc && digit && *digit; digit++) {
            if (*digit == '/')
                level++;
            else
                rc = ws_builder_add_length(builder, level, (uint64_t)(*digit - '0'), &rig->err);
        }
    }
    if (!rc)
        return ws_piece_finish(piece, rows, &rig->err);
    ws_piece_discard(piece);
    return rc;
}

static int add_shard(struct rig *rig, unsigned index, uint64_t rows, const struct column *columns)
{
    char path[32];
    snprintf(path, sizeof path, "shard_%u", index);
    struct ws_piece *piece;
    assert_ok(rig, ws_piece_open(rig->table, index, path, &piece, &rig->err));
    return fill(rig, piece, rows, columns);
}

#define COLUMN(...) column_of((const char *[4]){__VA_ARGS__}, 0)
#define FLAGGED(flags, ...) column_of((const char *[4]){__VA_ARGS__}, flags)
#define SHARD(index, rows, ...) add_shard(rig, index, rows, (struct column[]){__VA_ARGS__, {0}})
#define ADD(...) assert_ok(rig, SHARD(__VA_ARGS__))

static struct column column_of(const char *const *texts, unsigned flags)
{
    return (struct column){texts[0], texts[1], texts[2], texts[3], flags};
}

static const struct ws_layout_column *check(struct rig *rig, const char *name, const char *type,
                                            const char *values)
{
    const struct ws_layout_column *column = rig_column(rig, name, type);
    rig_check_range(rig, column->values, values, strlen(values));
    return column;
}

static int set_up(void **state)
{
    *state = calloc(1, sizeof(struct rig));
    return *state ? rig_open(*state) : -1;
}

static int tear_down(void **state)
{
    rig_close(*state);
    free(*state);
    return 0;
}

static void reopen(struct rig *rig, const char *const *columns, size_t count)
{
    rig_close(rig);
    *rig = (struct rig){.options = {.columns = columns, .column_count = count}};
    assert_ok(rig, rig_open(rig));
}

static void test_lists_of_one_length_become_axes(void **state)
{
    struct rig *rig = *state;
    ADD(0, 2, FLAGGED(INFER, "fixed", "uint8[*,*]", "abcdefgh", "22/2222"),
        FLAGGED(INFER, "inner", "uint8[*,*]", "abcdef", "12/222"),
        FLAGGED(INFER, "outer", "uint8[*,*]", "abc", "11/12"),
        FLAGGED(INFER, "one", "uint8[*]", "ab", "11"), COLUMN("forced", "uint8[*]", "abcd", "22"),
        FLAGGED(INFER, "text", "text[*]", "abcd", "22/1111"),
        FLAGGED(FEATURE, "number", "uint8[*]", "ab", "11"),
        FLAGGED(FEATURE, "string", "text[*]", "abcd", "11/22"));
    assert_ok(rig, rig_finish(rig));
    check(rig, "fixed", "uint8[2,2]", "abcdefgh");
    assert_holds(rig, check(rig, "inner", "uint8[*,2]", "abcdef")->offsets[0], int64_t, 0, 1, 3);
    assert_holds(rig, check(rig, "outer", "uint8[*,*]", "abc")->offsets[1], int64_t, 0, 1, 3);
    check(rig, "one", "uint8[1]", "ab");
    check(rig, "forced", "uint8[*]", "abcd");
    check(rig, "text", "text[*]", "abcd");
    check(rig, "number", "uint8", "ab");
    assert_holds(rig, check(rig, "string", "text", "abcd")->offsets[0], int64_t, 0, 2, 4);
}

static void test_optional_columns_get_empty_rows_and_keep_their_order(void **state)
{
    struct rig *rig = *state;
    ADD(2, 1, FLAGGED(FEATURE, "c", "uint8[*]", "z", "1"));
    ADD(1, 1, FLAGGED(FEATURE, "a", "uint8[*]", "xy", "2"));
    ADD(0, 2, FLAGGED(FEATURE, "b", "uint8[*]", "abcdef", "33"));
    assert_ok(rig, rig_finish(rig));
    assert_holds(rig, check(rig, "a", "uint8[*]", "xy")->offsets[0], int64_t, 0, 0, 0, 2, 2);
    assert_holds(rig, check(rig, "b", "uint8[*]", "abcdef")->offsets[0], int64_t, 0, 3, 6, 6, 6);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(*rig_string(rig, rig_column_at(rig, i)->name), "bac"[i]);
}

static void test_a_guessed_dtype_yields_on_either_side(void **state)
{
    struct rig *rig = *state;
    ADD(0, 1, FLAGGED(INFER | UNTYPED, "a", "float64[*]", "", "0"),
        FLAGGED(INFER | UNTYPED, "b", "float64[*]", "", "0"));
    ADD(1, 1, FLAGGED(INFER, "a", "text[*]", "abc", "2/12"), COLUMN("b", "uint8[2]", "xy"));
    ADD(2, 1, FLAGGED(INFER | UNTYPED, "a", "int64[*]", "", "0"),
        FLAGGED(INFER | UNTYPED, "b", "int64[*]", "", "0"));
    assert_ok(rig, rig_finish(rig));
    assert_holds(rig, check(rig, "a", "text[*]", "abc")->offsets[0], int64_t, 0, 0, 2, 2);
    assert_holds(rig, check(rig, "b", "uint8[*]", "xy")->offsets[0], int64_t, 0, 0, 2, 2);
}

static void test_arrays_agree_with_inferred_lists(void **state)
{
    struct rig *rig = *state;
    ADD(0, 1, COLUMN("same", "uint8[2]", "ab"), FLAGGED(INFER, "other", "uint8[*]", "a", "1"),
        COLUMN("one", "text", "ab", "2"));
    ADD(1, 1, FLAGGED(INFER, "same", "uint8[*]", "cd", "2"), COLUMN("other", "uint8[2]", "bc"),
        FLAGGED(FEATURE, "one", "text[*]", "c", "1/1"));
    assert_ok(rig, rig_finish(rig));
    check(rig, "same", "uint8[2]", "abcd");
    assert_holds(rig, check(rig, "other", "uint8[*]", "abc")->offsets[0], int64_t, 0, 1, 3);
    assert_holds(rig, check(rig, "one", "text", "abc")->offsets[0], int64_t, 0, 2, 3);
}

static void test_fixed_width_strings_are_padded_to_the_widest(void **state)
{
    struct rig *rig = *state;
    ADD(0, 2, COLUMN("s", "S1", "ab"));
    ADD(1, 1, COLUMN("s", "S3", "cde"));
    ADD(2, 2, COLUMN("s", "S2", "fghi"));
    assert_ok(rig, rig_finish(rig));
    rig_check_range(rig, rig_column(rig, "s", "S3")->values, "a\0\0b\0\0cdefg\0hi\0", 15);
}

static void test_a_disagreement_names_both_files_and_the_column(void **state)
{
    static const char *const others[] = {"int8[2]", "uint8[1,2]", "int16", "S2"};
    struct rig *rig = *state;
    for (size_t i = 0; i < WS_COUNT_OF(others); i++) {
        reopen(rig, NULL, 0);
        ADD(2, 1, COLUMN("x", others[i], "cd"));
        ADD(0, 0, COLUMN("y", "bool", ""));
        assert_fails(rig, SHARD(1, 1, COLUMN("x", "uint8[2]", "ab")), WS_SCHEMA,
                     "shard_2: column \"x\": rows are", others[i], "but shard_1 has uint8[2].");
        assert_fails(rig, rig_finish(rig), WS_SCHEMA, "shard_2");
    }
}

static void test_shards_must_have_the_same_columns(void **state)
{
    struct rig *rig = *state;
    ADD(0, 1, COLUMN("x", "uint8", "a"), COLUMN("y", "uint8", "b"));
    assert_fails(rig, SHARD(1, 1, COLUMN("x", "uint8", "c")), WS_SCHEMA,
                 "shard_1: it has no column \"y\", but shard_0 does.");
    reopen(rig, NULL, 0);
    ADD(0, 1, COLUMN("x", "uint8", "a"));
    assert_fails(rig, SHARD(1, 1, COLUMN("x", "uint8", "c"), COLUMN("y", "uint8", "b")), WS_SCHEMA,
                 "shard_1: it has a column \"y\", but shard_0 does not.");
}

static void test_a_piece_must_hold_the_rows_that_it_claims(void **state)
{
    struct rig *rig = *state;
    assert_fails(rig, SHARD(0, 3, COLUMN("x", "uint8", "ab")), WS_BAD_DATA, "shard_0", "\"x\"");
    reopen(rig, NULL, 0);
    assert_fails(rig, SHARD(0, 1, COLUMN("x", "text[*]", "ab", "1/11")), WS_BAD_DATA, "level 1");
}

static void test_only_empty_shards_keep_the_first_schema(void **state)
{
    struct rig *rig = *state;
    assert_ok(rig, add_shard(rig, 0, 0, &(struct column){0}));
    ADD(2, 0, COLUMN("z", "bool", ""));
    ADD(1, 0, COLUMN("x", "float32[3]", ""), FLAGGED(FEATURE, "y", "text[*]", ""));
    assert_ok(rig, rig_finish(rig));
    assert_int_equal(rig_column_count(rig), 2);
    assert_int_equal(rig->header->shards.bytes, 3 * sizeof(struct ws_layout_shard));
    check(rig, "x", "float32[3]", "");
    assert_holds(rig, check(rig, "y", "text[*]", "")->offsets[1], int64_t, 0);
}

static void test_a_table_may_have_no_shards(void **state)
{
    struct rig *rig = *state;
    assert_ok(rig, rig_finish(rig));
    assert_int_equal(rig->header->rows, 0);
}

static void test_a_gap_in_the_shards_is_refused(void **state)
{
    struct rig *rig = *state;
    ADD(1, 1, COLUMN("x", "uint8", "a"));
    assert_fails(rig, rig_finish(rig), WS_INVALID, "shard 0");
}

static void test_a_name_asks_for_its_dotted_columns_too(void **state)
{
    static const char *const wanted[] = {"a"};
    struct rig *rig = *state;
    reopen(rig, wanted, 1);
    ADD(0, 1, COLUMN("a.b.c", "uint8", "a"), COLUMN("ab", "uint8", "b"),
        COLUMN("_row", "uint8", "c"));
    assert_ok(rig, rig_finish(rig));
    assert_int_equal(rig_column_count(rig), 1);
    check(rig, "a.b.c", "uint8", "a");
}

static void test_a_missing_column_lists_those_that_exist(void **state)
{
    static const char *const wanted[] = {"y", "lable"};
    struct rig *rig = *state;
    reopen(rig, wanted, 2);
    ADD(0, 1, COLUMN("y", "uint8", "a"), COLUMN("label", "uint8", "b"));
    assert_fails(rig, rig_finish(rig), WS_NO_COLUMN, "\"lable\"", "are \"label\", \"y\".");
}

static void test_bad_names_are_refused(void **state)
{
    struct rig *rig = *state;
    char long_name[WS_MAX_NAME_BYTES + 2] = {0};
    memset(long_name, 'n', WS_MAX_NAME_BYTES + 1);
    assert_fails(rig, SHARD(0, 0, COLUMN("_mask", "bool", "")), WS_SCHEMA, "reserved");
    assert_fails(rig, SHARD(1, 0, COLUMN("caf\xe9", "bool", "")), WS_BAD_DATA, "UTF-8");
    assert_fails(rig, SHARD(2, 0, COLUMN(long_name, "bool", "")), WS_LIMIT, "1024");
    assert_fails(rig, SHARD(3, 0, COLUMN("x", "bool", ""), COLUMN("x", "bool", "")), WS_SCHEMA,
                 "two columns");
}

static void check_draft(struct rig *rig, size_t columns)
{
    int fd;
    assert_ok(rig, ws_table_draft(rig->table, &fd, &rig->err));
    size_t bytes = (size_t)lseek(fd, 0, SEEK_END);
    assert_ptr_equal(mmap(NULL, bytes, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
    uint8_t *base = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
    assert_ok(rig, ws_layout_check(base, bytes, &rig->err));
    assert_int_equal(((struct ws_layout_header *)base)->columns.bytes,
                     columns * sizeof(struct ws_layout_column));
    munmap(base, bytes);
    close(fd);
}

static int amend(struct rig *rig, uint64_t rows, struct column column)
{
    struct ws_piece *piece;
    assert_ok(rig, ws_piece_open_amendment(rig->table, "labels.csv", &piece, &rig->err));
    return fill(rig, piece, rows, (struct column[]){column, {0}});
}

static void test_a_draft_can_be_amended_with_columns(void **state)
{
    struct rig *rig = *state;
    static const char *const wanted[] = {"x", "y"};
    reopen(rig, wanted, 2);
    ADD(0, 1, COLUMN("x", "uint8", "a"));
    ADD(1, 1, COLUMN("x", "uint8", "b"));
    assert_ok(rig, ws_table_settle(rig->table, &rig->err));
    check_draft(rig, 1);
    assert_ok(rig, amend(rig, 2, FLAGGED(FEATURE, "y", "text[*]", "cde", "11/12")));
    assert_ok(rig, rig_seal(rig));
    assert_int_equal(rig_column_count(rig), 2);
    check(rig, "x", "uint8", "ab");
    assert_holds(rig, check(rig, "y", "text", "cde")->offsets[0], int64_t, 0, 1, 3);
}

static void test_an_amendment_needs_every_row_and_new_names(void **state)
{
    struct rig *rig = *state;
    for (unsigned rows = 1; rows <= 2; rows++) {
        reopen(rig, NULL, 0);
        ADD(0, 2, COLUMN("x", "uint8", "ab"));
        assert_ok(rig, ws_table_settle(rig->table, &rig->err));
        assert_fails(rig, amend(rig, rows, COLUMN("x", "uint8", rows == 1 ? "c" : "cd")), WS_SCHEMA,
                     "labels.csv", rows == 1 ? "the dataset has 2" : "two columns");
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_lists_of_one_length_become_axes),
        TEST(test_optional_columns_get_empty_rows_and_keep_their_order),
        TEST(test_a_guessed_dtype_yields_on_either_side),
        TEST(test_arrays_agree_with_inferred_lists),
        TEST(test_fixed_width_strings_are_padded_to_the_widest),
        TEST(test_a_disagreement_names_both_files_and_the_column),
        TEST(test_shards_must_have_the_same_columns),
        TEST(test_a_piece_must_hold_the_rows_that_it_claims),
        TEST(test_only_empty_shards_keep_the_first_schema),
        TEST(test_a_table_may_have_no_shards),
        TEST(test_a_gap_in_the_shards_is_refused),
        TEST(test_a_name_asks_for_its_dotted_columns_too),
        TEST(test_a_missing_column_lists_those_that_exist),
        TEST(test_bad_names_are_refused),
        TEST(test_a_draft_can_be_amended_with_columns),
        TEST(test_an_amendment_needs_every_row_and_new_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
