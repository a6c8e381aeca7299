/* The batch iterator of the C API: options in, a plan over stored columns out. */
#include "contract/checked.h"
#include "core/dataset.h"
#include "core/prefetch.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

struct ws_batches {
    struct ws_plan plan;
    struct ws_part *parts;
    struct ws_epoch *epoch;
    struct ws_prefetch *prefetch;
    uint64_t start;
    uint64_t stride;
};

struct options {
    json_t *seed;
    json_t *columns;
    const char *remainder;
    json_int_t epoch, position, rank, world_size;
    int threads, prefetch;
};

static int read_options(json_t *json, size_t size, struct options *options, struct ws_error *err)
{
    json_error_t why;
    *options = (struct options){.world_size = 1, .threads = -1, .prefetch = -1};
    if (json_unpack_ex(
            json, &why, JSON_STRICT, "{s?o s?o s?s s?I s?I s?I s?I s?i s?i}", "seed",
            &options->seed, "columns", &options->columns, "remainder", &options->remainder, "epoch",
            &options->epoch, "position", &options->position, "rank", &options->rank, "world_size",
            &options->world_size, "threads", &options->threads, "prefetch", &options->prefetch))
        return ws_fail(err, WS_INVALID, "batch options: %s. warmset.h lists them.", why.text);
    if (!options->remainder)
        options->remainder = options->world_size > 1 ? "pad" : "keep";
    if (strcmp(options->remainder, "keep") != 0 && strcmp(options->remainder, "drop") != 0 &&
        strcmp(options->remainder, "pad") != 0)
        return ws_fail(err, WS_INVALID, "remainder must be \"keep\", \"drop\" or \"pad\"");
    if (options->seed && (!json_is_integer(options->seed) || json_integer_value(options->seed) < 0))
        return ws_fail(err, WS_INVALID, "seed must be an integer that is not negative");
    if (options->columns && !json_array_size(options->columns))
        return ws_fail(err, WS_INVALID, "columns must be an array of one or more names");
    if (options->epoch < 0 || options->position < 0 || options->rank < 0 ||
        options->rank >= options->world_size || options->world_size > INT32_MAX)
        return ws_fail(err, WS_INVALID,
                       "epoch, position and rank count from 0, and rank is below world_size");
    if (!size || size > INT32_MAX || options->threads > 1024 || options->prefetch > 1024)
        return ws_fail(err, WS_INVALID,
                       "size must be from 1 to 2^31 - 1, and threads and prefetch at most 1,024");
    return 0;
}

static void describe_column(const struct ws_column *column, struct ws_part *part,
                            struct ws_output *output)
{
    unsigned levels = ws_type_levels(&column->type);
    memcpy(part->offsets, column->offsets, sizeof part->offsets);
    part->values = column->values;
    part->stride_bytes = ws_type_value_bytes(&column->type);
    output->kind = levels ? WS_OUTPUT_RAGGED : WS_OUTPUT_FIXED;
    output->input = (struct ws_input){.parts = part,
                                      .part_count = 1,
                                      .levels = levels,
                                      .value_bytes = part->stride_bytes,
                                      .row_values = 1};
}

static int choose_columns(struct ws_batches *batches, const struct ws_dataset *dataset,
                          const json_t *names, struct ws_error *err)
{
    size_t count = names ? json_array_size(names) : ws_dataset_column_count(dataset);
    batches->parts = calloc(count + 1, sizeof *batches->parts);
    batches->plan.outputs = calloc(count + 1, sizeof *batches->plan.outputs);
    if (!batches->parts || !batches->plan.outputs)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for an iterator");
    batches->plan.output_count = count;
    for (size_t i = 0; i < count; i++) {
        const char *name = names ? json_string_value(json_array_get(names, i))
                                 : ws_column_name(ws_dataset_column(dataset, i));
        const struct ws_column *column = name ? ws_dataset_find(dataset, name) : NULL;
        if (column)
            describe_column(column, &batches->parts[i], &batches->plan.outputs[i]);
        else if (name && strcmp(name, "_row") == 0)
            batches->plan.outputs[i].kind = WS_OUTPUT_ROW;
        else
            return ws_fail(err, WS_NO_COLUMN, "the dataset has no column \"%s\"", name ? name : "");
    }
    return 0;
}

static int start(struct ws_batches *batches, const struct ws_dataset *dataset, size_t size,
                 const struct options *options, struct ws_error *err)
{
    uint64_t rows = ws_dataset_rows(dataset);
    batches->plan = (struct ws_plan){.sampling = {.length = rows, .shuffled = options->seed},
                                     .size = size,
                                     .pads = strcmp(options->remainder, "pad") == 0,
                                     .threads = options->threads,
                                     .prefetch = options->prefetch};
    int rc = choose_columns(batches, dataset, options->columns, err);
    if (!rc)
        rc = ws_plan_open(&batches->plan, err);
    if (rc)
        return rc;
    struct ws_fault fault;
    if (ws_epoch_open(&batches->plan, (uint64_t)json_integer_value(options->seed),
                      (uint64_t)options->epoch, &batches->epoch, &fault)) {
        *err = fault.error;
        return ws_error_code(err);
    }
    batches->start = ws_min((uint64_t)options->position, rows);
    batches->stride = size * (uint64_t)options->world_size;
    uint64_t tail = strcmp(options->remainder, "drop") == 0 ? 0 : batches->stride - 1;
    return ws_prefetch_open(batches->epoch, batches->start + size * (uint64_t)options->rank,
                            batches->stride, (rows - batches->start + tail) / batches->stride,
                            &batches->prefetch, err);
}

int ws_batches_open(const struct ws_dataset *dataset, size_t size, const char *options_json,
                    struct ws_batches **out, struct ws_error *err)
{
    json_error_t why;
    json_t *json = json_loads(options_json ? options_json : "{}", 0, &why);
    if (!json)
        return ws_fail(err, WS_INVALID, "batch options are not JSON: %s", why.text);
    struct options options;
    struct ws_batches *batches = calloc(1, sizeof *batches);
    int rc = batches ? read_options(json, size, &options, err)
                     : ws_fail(err, WS_NO_MEMORY, "no memory left for an iterator");
    if (!rc)
        rc = start(batches, dataset, size, &options, err);
    json_decref(json);
    if (rc)
        ws_batches_close(batches);
    else
        *out = batches;
    return rc;
}

void ws_batches_close(struct ws_batches *batches)
{
    if (!batches)
        return;
    ws_prefetch_close(batches->prefetch);
    ws_epoch_close(batches->epoch);
    ws_plan_close(&batches->plan);
    free(batches->plan.outputs);
    free(batches->parts);
    free(batches);
}

int ws_batches_next(struct ws_batches *batches, struct ws_batch **out, struct ws_error *err)
{
    struct ws_fault fault;
    do {
        if (ws_prefetch_next(batches->prefetch, 1000, out, &fault)) {
            *err = fault.error;
            return ws_error_code(err);
        }
    } while (!*out && !ws_prefetch_is_over(batches->prefetch));
    return 0;
}

uint64_t ws_batches_position(const struct ws_batches *batches)
{
    return ws_min(batches->start + ws_prefetch_counts(batches->prefetch)->batches * batches->stride,
                  batches->epoch->length);
}
