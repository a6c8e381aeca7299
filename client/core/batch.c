#include "core/batch.h"

#include "contract/checked.h"

#include <stdlib.h>
#include <string.h>

/* Counts the lists and values of the rows; and once there is room, writes their offsets. */
static void walk_ragged(const struct ws_batch *batch, const struct ws_input *input,
                        struct ws_array *array)
{
    uint64_t written[WS_MAX_LEVELS] = {0};
    memset(array->counts, 0, sizeof array->counts);
    for (size_t i = 0; i < batch->count; i++) {
        int64_t begin = batch->rows[i];
        const struct ws_part *part = ws_input_locate(input, &begin);
        int64_t end = begin + 1;
        for (unsigned level = 0; level < input->levels; level++) {
            const int64_t *stored = part->offsets[level];
            int64_t shift = (int64_t)array->counts[level] - stored[begin];
            for (int64_t list = begin; array->offsets[level] && list < end; list++)
                array->offsets[level][++written[level]] = stored[list + 1] + shift;
            begin = stored[begin];
            end = stored[end];
            array->counts[level] += (uint64_t)(end - begin);
        }
    }
}

static void *take(struct ws_pool *pool, uint64_t count, uint64_t item_bytes)
{
    uint64_t bytes;
    return ws_multiply(count, item_bytes, &bytes) ? ws_buffer_take(pool, bytes) : NULL;
}

static bool lay_out_ragged(const struct ws_batch *batch, const struct ws_output *output,
                           struct ws_array *array)
{
    const unsigned levels = output->input.levels;
    if (levels > 1) /* a single level has one offset for each slot, so it needs no counting */
        walk_ragged(batch, &output->input, array);
    for (unsigned level = 0; level < levels; level++) {
        uint64_t lists = level ? array->counts[level - 1] : batch->slots;
        array->offsets[level] = take(output->offsets_pools[level], lists + 1, sizeof(int64_t));
        if (!array->offsets[level])
            return false;
        array->offsets[level][0] = 0;
        if (level + 1 == levels)
            walk_ragged(batch, &output->input, array);
    }
    for (size_t slot = batch->count; levels && slot < batch->slots; slot++)
        array->offsets[0][slot + 1] = (int64_t)array->counts[0];
    array->values = take(output->values_pool, array->counts[levels - 1], output->value_bytes);
    return array->values != NULL;
}

static bool lay_out_static(const struct ws_batch *batch, const struct ws_output *output,
                           struct ws_array *array)
{
    array->values = take(output->values_pool, batch->slots, output->row_bytes);
    if (!array->values)
        return false;
    bool is_index = output->kind == WS_OUTPUT_ROW || output->kind == WS_OUTPUT_SHARD;
    if (batch->slots > batch->count)
        memset(array->values + batch->count * output->row_bytes, is_index ? 0xff : 0,
               (batch->slots - batch->count) * output->row_bytes);
    return true;
}

static struct ws_batch *allocate(const struct ws_plan *plan, size_t count, size_t slots,
                                 size_t examples)
{
    size_t head_bytes = sizeof(struct ws_batch) + plan->output_count * sizeof(struct ws_array);
    struct ws_batch *batch =
        examples < SIZE_MAX / 16 ? malloc(head_bytes + examples * sizeof(int64_t)) : NULL;
    if (!batch)
        return NULL;
    memset(batch, 0, head_bytes);
    batch->plan = plan;
    batch->count = count;
    batch->slots = slots;
    batch->rows = (int64_t *)((char *)batch + head_bytes);
    batch->array_count = plan->output_count;
    return batch;
}

/* Takes `batch`, which is NULL if there was no memory for it. */
static int lay_out(struct ws_batch *batch, struct ws_batch **out, struct ws_error *err)
{
    bool made = batch != NULL;
    for (size_t i = 0; made && i < batch->array_count; i++) {
        const struct ws_output *output = &batch->plan->outputs[i];
        made = output->kind == WS_OUTPUT_RAGGED ? lay_out_ragged(batch, output, &batch->arrays[i])
                                                : lay_out_static(batch, output, &batch->arrays[i]);
    }
    if (!made) {
        ws_batch_close(batch);
        return ws_fail(err, WS_NO_MEMORY,
                       "no memory left for a batch. Use a smaller batch size or prefetch, or keep "
                       "fewer batches.");
    }
    *out = batch;
    return 0;
}

int ws_batch_open(const struct ws_epoch *epoch, uint64_t position, struct ws_batch **out,
                  struct ws_error *err)
{
    const struct ws_plan *plan = epoch->plan;
    position = ws_min(position, epoch->length);
    size_t count = ws_min(plan->size, epoch->length - position);
    uint64_t first = plan->packs ? (uint64_t)epoch->starts[position] : position;
    uint64_t end = plan->packs ? (uint64_t)epoch->starts[position + count] : position + count;
    struct ws_batch *batch = allocate(plan, count, plan->pads ? plan->size : count, end - first);
    if (batch) {
        batch->epoch = epoch;
        batch->position = position;
        ws_sampler_fill(epoch->sampler, first, end - first, batch->rows);
    }
    return lay_out(batch, out, err);
}

int ws_batch_open_rows(const struct ws_plan *plan, const int64_t *rows, size_t count, size_t slots,
                       struct ws_batch **out, struct ws_error *err)
{
    struct ws_batch *batch = allocate(plan, count, slots, count);
    if (batch && count)
        memcpy(batch->rows, rows, count * sizeof *rows);
    return lay_out(batch, out, err);
}

void ws_batch_close(struct ws_batch *batch)
{
    for (size_t i = 0; batch && i < batch->array_count; i++) {
        ws_buffer_release(batch->arrays[i].values);
        for (unsigned level = 0; level < WS_MAX_LEVELS; level++)
            if (batch->arrays[i].offsets[level])
                ws_buffer_release(batch->arrays[i].offsets[level]);
    }
    free(batch);
}

size_t ws_batch_rows(const struct ws_batch *batch)
{
    return batch->count;
}

void *ws_batch_values(const struct ws_batch *batch, size_t column)
{
    return column < batch->array_count ? batch->arrays[column].values : NULL;
}

int64_t *ws_batch_offsets(const struct ws_batch *batch, size_t column, size_t level)
{
    return column < batch->array_count && level < WS_MAX_LEVELS
               ? batch->arrays[column].offsets[level]
               : NULL;
}
