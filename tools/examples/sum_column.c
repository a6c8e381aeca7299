/* Sums a float32 column over one shuffled epoch, with the installed library.
 *
 *     cc sum_column.c $(pkg-config --cflags --libs warmset) -o sum_column
 *     ./sum_column COLUMN PATH...
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <warmset.h>

static size_t index_of(const struct ws_dataset *dataset, const struct ws_column *column)
{
    size_t index = 0;
    while (ws_dataset_column(dataset, index) != column)
        index++;
    return index;
}

static size_t values_per_row(const struct ws_column *column)
{
    const uint64_t *shape;
    size_t rank = ws_column_shape(column, &shape);
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++)
        count *= shape[axis];
    return count;
}

static int print_sum(const struct ws_dataset *dataset, const char *name, struct ws_error *err)
{
    const struct ws_column *column = ws_dataset_find(dataset, name);
    if (!column || ws_column_offsets(column, 0) || strcmp(ws_column_dtype(column), "float32")) {
        snprintf(err->message, sizeof err->message, "no fixed float32 column is named %s", name);
        return WS_NO_COLUMN;
    }
    struct ws_batches *batches;
    int rc = ws_batches_open(dataset, 4096, "{\"seed\": 0}", &batches, err);
    if (rc)
        return rc;

    double sum = 0;
    struct ws_batch *batch;
    while (!(rc = ws_batches_next(batches, &batch, err)) && batch) {
        const float *values = ws_batch_values(batch, index_of(dataset, column));
        size_t count = ws_batch_rows(batch) * values_per_row(column);
        for (size_t i = 0; i < count; i++)
            sum += values[i];
        ws_batch_close(batch);
    }
    if (!rc)
        printf("%" PRIu64 " rows, sum %.17g\n", ws_batches_position(batches), sum);
    ws_batches_close(batches);
    return rc;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s COLUMN PATH...\n", argv[0]);
        return 2;
    }
    const char *const *paths = (const char *const *)argv + 2;
    struct ws_client *client = NULL;
    struct ws_dataset *dataset = NULL;
    struct ws_error err;
    int failed = ws_connect(NULL, &client, &err) ||
                 ws_load(client, paths, (size_t)argc - 2, NULL, &dataset, &err) ||
                 print_sum(dataset, argv[1], &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    ws_dataset_close(dataset);
    ws_disconnect(client);
    return failed;
}
