/* Columns and batches through warmset.h, on a table that the store has sealed. */
#include "core/dataset.h"
#include "support/store_rig.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    ROWS = 21
};

static struct rig rig;
static struct ws_dataset *dataset;
static struct ws_error err;

/* Row i has the id i, and the first i % 4 letters of the alphabet. */
static int seal(void **state)
{
    (void)state;
    struct ws_piece *piece;
    struct ws_builder *ids, *text;
    struct ws_type int32 = rig_type("int32"), string = rig_type("text");
    if (rig_open(&rig) || ws_piece_open(rig.table, 0, "shard", &piece, &err) ||
        ws_piece_add_column(piece, "id", &int32, 0, &ids, &err) ||
        ws_piece_add_column(piece, "text", &string, 0, &text, &err))
        return -1;
    for (int32_t i = 0; i < ROWS; i++)
        if (ws_builder_append(ids, &i, sizeof i, &err) ||
            ws_builder_append(text, "abc", (size_t)i % 4, &err) ||
            ws_builder_add_length(text, 0, (size_t)i % 4, &err))
            return -1;
    return ws_piece_finish(piece, ROWS, &err) || rig_finish(&rig) ||
           ws_dataset_open(dup(rig.fd), false, &dataset, &err);
}

static int unseal(void **state)
{
    (void)state;
    ws_dataset_close(dataset);
    rig_close(&rig);
    return 0;
}

static void test_columns_describe_themselves(void **state)
{
    (void)state;
    const struct ws_column *text = ws_dataset_find(dataset, "text");
    const uint64_t *shape;
    size_t bytes;
    assert_int_equal(ws_dataset_rows(dataset), ROWS);
    assert_ptr_equal(ws_dataset_column(dataset, 1), text);
    assert_null(ws_dataset_column(dataset, 2));
    assert_string_equal(ws_column_dtype(text), "text");
    assert_int_equal(ws_column_shape(text, &shape), 0);
    assert_int_equal(ws_column_offsets(text, 0)[4], 6);
    assert_null(ws_column_offsets(text, 1));
    assert_memory_equal(ws_column_row(text, 7, &bytes), "abc", 3);
    assert_int_equal(bytes, 3);
    assert_null(ws_column_row(text, ROWS, &bytes));
    assert_int_equal((uintptr_t)ws_dataset_header(dataset) % WS_HUGE_PAGE_BYTES, 0);
}

static void test_a_rank_takes_its_slices_of_the_order_from_a_position(void **state)
{
    (void)state;
    int64_t order[ROWS];
    struct ws_batches *batches;
    struct ws_batch *batch;
    assert_int_equal(ws_order(ROWS, 5, 2, 0, ROWS, order, &err), 0);
    const char *options = "{\"seed\": 5, \"epoch\": 2, \"position\": 6, \"rank\": 1, "
                          "\"world_size\": 2, \"threads\": 2, \"columns\": [\"text\", \"_row\"]}";
    assert_int_equal(ws_batches_open(dataset, 4, options, &batches, &err), 0);
    for (size_t first = 10; first < ROWS; first += 8) {
        assert_int_equal(ws_batches_next(batches, &batch, &err), 0);
        assert_int_equal(ws_batch_rows(batch), ws_min(4, ROWS - first));
        const int64_t *offsets = ws_batch_offsets(batch, 0, 0), *rows = ws_batch_values(batch, 1);
        for (size_t i = 0; i < 4; i++) {
            assert_int_equal(rows[i], first + i < ROWS ? order[first + i] : -1);
            assert_int_equal(offsets[i + 1] - offsets[i], rows[i] < 0 ? 0 : rows[i] % 4);
        }
        assert_int_equal(ws_batches_position(batches), ws_min(first + 4, ROWS));
        ws_batch_close(batch);
    }
    assert_int_equal(ws_batches_next(batches, &batch, &err), 0);
    assert_null(batch);
    ws_batches_close(batches);
}

static void test_wrong_options_are_refused(void **state)
{
    (void)state;
    static const char *const wrong[] = {"{",
                                        "{\"sead\": 1}",
                                        "{\"seed\": -1}",
                                        "{\"rank\": 1}",
                                        "{\"columns\": []}",
                                        "{\"remainder\": \"wrap\"}"};
    struct ws_batches *batches;
    for (size_t i = 0; i < WS_COUNT_OF(wrong); i++)
        assert_int_equal(ws_batches_open(dataset, 4, wrong[i], &batches, &err), WS_INVALID);
    assert_int_equal(ws_batches_open(dataset, 0, NULL, &batches, &err), WS_INVALID);
    assert_int_equal(ws_batches_open(dataset, 4, "{\"columns\": [\"x\"]}", &batches, &err),
                     WS_NO_COLUMN);
    assert_int_equal(ws_order(10, 0, 0, 8, 3, NULL, &err), WS_INVALID);
}

static void test_a_file_that_could_change_is_refused(void **state)
{
    (void)state;
    struct ws_dataset *copy;
    int fd = memfd_create("copy", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(write(fd, rig.header, sizeof *rig.header), sizeof *rig.header);
    assert_int_equal(ws_dataset_open(dup(fd), false, &copy, &err), WS_SERVER);
    assert_non_null(strstr(err.message, "not sealed"));
    assert_int_equal(ws_dataset_open(fd, true, &copy, &err), WS_BAD_DATA);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_columns_describe_themselves),
        cmocka_unit_test(test_a_rank_takes_its_slices_of_the_order_from_a_position),
        cmocka_unit_test(test_wrong_options_are_refused),
        cmocka_unit_test(test_a_file_that_could_change_is_refused),
    };
    return cmocka_run_group_tests(tests, seal, unseal);
}
