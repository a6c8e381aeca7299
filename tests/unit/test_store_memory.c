/* What tables cost in memory and address space, and where their pages come from. */
#include "store/crc.h"
#include "support/store_rig.h"

#include <errno.h>
#include <pthread.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

enum {
    ADVICE_POPULATE_READ = 22,
    ADVICE_COLLAPSE = 25,
    BLOCK_BYTES = 100000
};

static uint8_t block[BLOCK_BYTES];

/* Adds a shard of `rows` blocks in each of `columns` columns. */
static int add_blocks(struct rig *rig, uint64_t index, unsigned columns, uint64_t rows,
                      size_t row_bytes)
{
    struct ws_type type = rig_type("binary");
    struct ws_piece *piece = NULL;
    int rc = ws_piece_open(rig->table, index, "shard", &piece, &rig->err);
    for (unsigned c = 0; !rc && c < columns; c++) {
        char name[16];
        snprintf(name, sizeof name, "c%u", c);
        struct ws_builder *builder;
        rc = ws_piece_add_column(piece, name, &type, 0, &builder, &rig->err);
        for (uint64_t row = 0; !rc && row < rows; row++) {
            rc = ws_builder_append(builder, block, row_bytes, &rig->err);
            if (!rc)
                rc = ws_builder_add_length(builder, 0, row_bytes, &rig->err);
        }
    }
    if (!rc)
        return ws_piece_finish(piece, rows, &rig->err);
    ws_piece_discard(piece);
    return rc;
}

static void test_a_tiny_table_takes_a_few_pages(void **state)
{
    (void)state;
    struct rig rig = {0};
    assert_ok(&rig, rig_open(&rig));
    assert_ok(&rig, add_blocks(&rig, 0, 100, 2, 10));
    assert_ok(&rig, rig_finish(&rig));
    assert_in_range(rig.held_bytes, 1, 20 * (uint64_t)sysconf(_SC_PAGESIZE));
    assert_in_range(rig.size_bytes, 1, 8 * WS_MIB);
    rig_close(&rig);
}

static void test_the_peak_stays_near_the_size_of_the_data(void **state)
{
    (void)state;
    static const struct {
        uint64_t shards, rows;
        unsigned columns;
        bool backwards;
    } shapes[] = {{1, 1200, 1, false}, {1200, 1, 1, false}, {1200, 1, 1, true},
                  {2, 600, 1, true},   {6, 1, 200, false},  {1, 6, 200, false}};
    for (size_t i = 0; i < WS_COUNT_OF(shapes); i++) {
        struct rig rig = {0};
        assert_ok(&rig, rig_open(&rig));
        for (uint64_t s = 0; s < shapes[i].shards; s++)
            assert_ok(&rig, add_blocks(&rig, shapes[i].backwards ? shapes[i].shards - 1 - s : s,
                                       shapes[i].columns, shapes[i].rows, BLOCK_BYTES));
        assert_ok(&rig, rig_finish(&rig));
        assert_in_range(rig.held_bytes, 120000000, 121000000);
        assert_in_range(rig.peak_bytes, rig.held_bytes, rig.held_bytes + 40 * WS_MIB);
        rig_close(&rig);
    }
}

enum {
    BACKLOG_SHARDS = 6000
};

static void *add_later_shards(void *context)
{
    for (uint64_t index = BACKLOG_SHARDS; index < 2 * (uint64_t)BACKLOG_SHARDS; index++)
        if (add_blocks(context, index, 1, 1, 8))
            return context;
    return NULL;
}

static void test_pieces_may_finish_while_a_long_backlog_is_joined(void **state)
{
    (void)state;
    struct rig rig = {0};
    pthread_t thread;
    void *failed;
    assert_ok(&rig, rig_open(&rig));
    for (uint64_t index = 1; index < BACKLOG_SHARDS; index++)
        assert_ok(&rig, add_blocks(&rig, index, 1, 1, 8));
    assert_int_equal(pthread_create(&thread, NULL, add_later_shards, &rig), 0);
    int rc = add_blocks(&rig, 0, 1, 1, 8);
    pthread_join(thread, &failed);
    assert_ok(&rig, rc || failed);
    assert_ok(&rig, rig_finish(&rig));
    assert_int_equal(rig.header->rows, 2 * BACKLOG_SHARDS);
    rig_close(&rig);
}

static void test_equal_lengths_cost_no_memory(void **state)
{
    (void)state;
    struct rig rig = {0};
    struct ws_type type = rig_type("int8[*]");
    struct ws_piece *piece;
    struct ws_builder *builder;
    const uint64_t rows = (uint64_t)1 << 33;
    assert_ok(&rig, rig_open(&rig));
    assert_ok(&rig, ws_piece_open(rig.table, 0, "shard", &piece, &rig.err));
    assert_ok(&rig, ws_piece_add_column(piece, "x", &type, WS_COLUMN_INFER, &builder, &rig.err));
    assert_ok(&rig, ws_builder_add_lengths(builder, 0, 0, rows, &rig.err));
    assert_ok(&rig, ws_piece_finish(piece, rows, &rig.err));
    assert_ok(&rig, rig_finish(&rig));
    rig_column(&rig, "x", "int8[0]");
    assert_int_equal(rig.header->rows, rows);
    assert_in_range(rig.peak_bytes, 1, 128 * WS_KIB);
    rig_close(&rig);
}

static void test_a_column_that_outgrows_the_budget_is_refused(void **state)
{
    (void)state;
    for (uint64_t index = 0; index < 2; index++) {
        struct rig rig = {.options.budget.limit_bytes = 40 * WS_MIB};
        assert_ok(&rig, rig_open(&rig));
        assert_fails(&rig, add_blocks(&rig, index, 1, 1000, BLOCK_BYTES), WS_NO_MEMORY,
                     "over the budget");
        rig_close(&rig);
    }
}

static void test_a_huge_budget_leaves_clients_address_space(void **state)
{
    (void)state;
    struct rig rig = {.options.budget.limit_bytes = 32 * WS_GIB};
    assert_ok(&rig, rig_open(&rig));
    assert_ok(&rig, add_blocks(&rig, 0, 1, 200, BLOCK_BYTES));
    assert_ok(&rig, rig_finish(&rig));
    assert_in_range(rig.size_bytes, 1, WS_GIB);
    rig_close(&rig);
}

static uint64_t mapped_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    assert_true(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    return strtoull(line, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void test_tables_leave_no_mappings_behind(void **state)
{
    (void)state;
    uint64_t before = mapped_bytes();
    for (int i = 0; i < 100; i++) {
        struct rig rig = {0};
        assert_ok(&rig, rig_open(&rig));
        assert_ok(&rig, add_blocks(&rig, 0, 2, 1, BLOCK_BYTES));
        if (i % 2)
            assert_ok(&rig, rig_finish(&rig));
        rig_close(&rig);
    }
    /* Any leak of jemalloc's is at least 2 MiB for each table. */
    assert_in_range(mapped_bytes(), 0, before + 100 * WS_MIB);
}

#define SPAN_BYTES (41 * WS_MIB + 123)

struct filling {
    struct rig *rig;
    int first_refused_advice; /* as by a kernel that knows only the older ones */
    int rc;
};

/* Backwards, so that no page is met in the order in which it is made. */
static int fill_span(struct rig *rig)
{
    struct ws_type type = rig_type("uint8");
    struct ws_span *span;
    int rc = ws_table_add_shard(rig->table, "shard", SPAN_BYTES, &rig->err);
    if (!rc)
        rc = ws_table_add_span(rig->table, "x", &type, &span, &rig->err);
    for (uint64_t end = SPAN_BYTES, bytes; !rc && end; end -= bytes) {
        bytes = ws_min(end, BLOCK_BYTES);
        uint8_t *place;
        rc = ws_span_prepare(span, end - bytes, bytes, &place, &rig->err);
        if (rc)
            break;
        memcpy(place, block, bytes);
        rc = ws_span_written(span, end - bytes, bytes, (uint32_t)crc32_z(0, block, bytes),
                             &rig->err);
    }
    return rc;
}

/* A filter binds only this thread and those that it starts. */
static void *fill_under_filter(void *context)
{
    struct filling *filling = context;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (filling->first_refused_advice)
        filling->rc |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(madvise), 1,
                                        SCMP_A2(SCMP_CMP_GE, filling->first_refused_advice));
    filling->rc |= seccomp_load(filter);
    seccomp_release(filter);
    if (!filling->rc)
        filling->rc = fill_span(filling->rig);
    return NULL;
}

/* Gives the bytes on huge pages. rig_seal checks the CRC, and that every page is paid for. */
static uint64_t fill_without(int first_advice)
{
    struct rig rig = {0};
    struct filling filling = {&rig, first_advice, 0};
    pthread_t thread;
    assert_ok(&rig, rig_open(&rig));
    assert_int_equal(pthread_create(&thread, NULL, fill_under_filter, &filling), 0);
    pthread_join(thread, NULL);
    assert_ok(&rig, filling.rc);
    assert_ok(&rig, rig_finish(&rig));
    struct ws_range values = rig_column(&rig, "x", "uint8")->values;
    assert_int_equal(values.offset % WS_HUGE_PAGE_BYTES, 0);
    assert_memory_equal(rig.base + values.offset + SPAN_BYTES - BLOCK_BYTES, block, BLOCK_BYTES);
    assert_in_range(rig.peak_bytes, SPAN_BYTES, SPAN_BYTES + 256 * WS_KIB);
    rig_close(&rig);
    return rig.huge_bytes;
}

static void test_spans_fill_where_newer_calls_are_refused(void **state)
{
    (void)state;
    assert_int_equal(fill_without(ADVICE_COLLAPSE), 0);
    assert_int_equal(fill_without(ADVICE_POPULATE_READ), 0);
}

static void test_huge_pages_are_used_unless_turned_off(void **state)
{
    (void)state;
    setenv("WARMSET_HUGE_PAGES", "off", 1);
    uint64_t huge_bytes = fill_without(0);
    unsetenv("WARMSET_HUGE_PAGES");
    assert_int_equal(huge_bytes, 0);
    if (madvise(NULL, 0, ADVICE_COLLAPSE)) {
        print_message("this kernel has no MADV_COLLAPSE\n");
        skip();
    }
    assert_in_range(fill_without(0), WS_HUGE_PAGE_BYTES, 40 * WS_MIB);
}

static void test_spans_that_cannot_fit_are_refused_before_any_is_filled(void **state)
{
    (void)state;
    struct rig rig = {0};
    struct ws_type type = rig_type("uint8[600]");
    struct ws_span *span;
    assert_ok(&rig, rig_open(&rig));
    assert_ok(&rig, ws_table_add_shard(rig.table, "shard", WS_MIB, &rig.err));
    assert_ok(&rig, ws_table_add_span(rig.table, "x", &type, &span, &rig.err));
    assert_fails(&rig, ws_table_settle(rig.table, &rig.err), WS_SYSTEM, "not filled");
    assert_fails(&rig, ws_table_add_span(rig.table, "y", &type, &span, &rig.err), WS_NO_MEMORY,
                 "over the budget");
    rig_close(&rig);
}

static void test_crcs_of_parts_combine_past_4_gib(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (int round = 0; round < 50; round++) {
        struct ws_crc_sum sum = {0};
        uint64_t end = 0, expected = 0;
        for (int part = 0; part < 5; part++) {
            uint64_t bytes = round ? rig_random(&random) >> (24 + round % 40) : UINT32_MAX;
            uint32_t crc = bytes ? (uint32_t)rig_random(&random) : 0;
            expected = crc32_combine(expected, crc, (z_off_t)bytes);
            ws_crc_sum_add(&sum, end += bytes, crc);
        }
        assert_int_equal(ws_crc_sum_total(&sum, end), expected);
    }
}

int main(void)
{
    uint64_t random = 0;
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = (uint8_t)rig_random(&random);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_tiny_table_takes_a_few_pages),
        cmocka_unit_test(test_the_peak_stays_near_the_size_of_the_data),
        cmocka_unit_test(test_pieces_may_finish_while_a_long_backlog_is_joined),
        cmocka_unit_test(test_equal_lengths_cost_no_memory),
        cmocka_unit_test(test_a_column_that_outgrows_the_budget_is_refused),
        cmocka_unit_test(test_a_huge_budget_leaves_clients_address_space),
        cmocka_unit_test(test_tables_leave_no_mappings_behind),
        cmocka_unit_test(test_spans_fill_where_newer_calls_are_refused),
        cmocka_unit_test(test_huge_pages_are_used_unless_turned_off),
        cmocka_unit_test(test_spans_that_cannot_fit_are_refused_before_any_is_filled),
        cmocka_unit_test(test_crcs_of_parts_combine_past_4_gib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
