#include "store/values.h"

#include "contract/checked.h"

#include <stdlib.h>

/* Below this, one more copy costs less than the address space that every client would map. */
#define LARGE_COLUMN_BYTES (16 * WS_MIB)

/* Smaller buffers are copied together; larger ones are kept as they are. */
#define SMALL_PART_BYTES (256 * WS_KIB)

/* Values in scratch, and the chore of moving them to their place. */
struct ws_part {
    struct ws_chore chore;
    struct ws_part *next;
    struct ws_scratch scratch;
    uint64_t offset; /* in the column */
    struct ws_values *values;
    uint64_t slice_bytes;
    _Atomic size_t released_bytes;
};

static int move_slice(struct ws_chore *chore, uint64_t slice, struct ws_error *err)
{
    struct ws_part *part = (struct ws_part *)chore;
    struct ws_region *region = part->values->region;
    size_t from = slice * part->slice_bytes;
    size_t bytes = ws_min(part->slice_bytes, part->scratch.used - from);
    uint64_t to = part->offset + from;
    int rc = ws_region_prepare(region, to, bytes, err);
    if (rc)
        return rc;
    uint32_t crc = ws_crc_copy(0, region->start + to, part->scratch.data + from, bytes);
    ws_crc_sum_add(&part->values->crc, to + bytes, crc);
    part->released_bytes += ws_scratch_release(region->memory, &part->scratch, from, bytes);
    return 0;
}

static void end_move(struct ws_chore *chore)
{
    struct ws_part *part = (struct ws_part *)chore;
    part->scratch.room -= part->released_bytes;
    ws_scratch_free(part->values->region->memory, &part->scratch);
    free(part);
}

static void move_parts(struct ws_values *values)
{
    while (values->first) {
        struct ws_part *part = values->first;
        values->first = part->next;
        part->slice_bytes = ws_region_step_bytes(values->region, part->offset);
        uint64_t slices = (part->scratch.used + part->slice_bytes - 1) / part->slice_bytes;
        part->chore = (struct ws_chore){.run = move_slice, .end = end_move, .slices = slices};
        /* Waking a thread takes longer than a small copy. */
        ws_crew_add(values->region->memory->crew, &part->chore,
                    part->scratch.used < SMALL_PART_BYTES ? 0 : slices);
    }
    values->last = NULL;
}

bool ws_values_reserve(struct ws_memory *memory, struct ws_values *values, uint64_t more_bytes)
{
    if (!values->region && values->bytes + more_bytes >= LARGE_COLUMN_BYTES) {
        values->region = ws_region_reserve(memory);
        if (values->region)
            move_parts(values);
    }
    return values->region;
}

static int add_part(struct ws_memory *memory, struct ws_values *values, struct ws_scratch *scratch,
                    struct ws_error *err)
{
    struct ws_part *part = malloc(sizeof *part);
    if (!part)
        return ws_fail_memory(err);
    *part = (struct ws_part){.scratch = *scratch, .offset = values->bytes, .values = values};
    *scratch = (struct ws_scratch){0};
    if (!values->region)
        ws_scratch_trim(memory, &part->scratch);
    if (values->last)
        values->last->next = part;
    else
        values->first = part;
    values->last = part;
    return 0;
}

int ws_values_take(struct ws_memory *memory, struct ws_values *values, struct ws_scratch *scratch,
                   struct ws_error *err)
{
    size_t bytes = scratch->used;
    int rc = 0;
    if (bytes) {
        bool placed = ws_values_reserve(memory, values, bytes);
        if (values->last && bytes < SMALL_PART_BYTES)
            rc = ws_scratch_append(memory, &values->last->scratch, scratch->data, bytes, err);
        else
            rc = add_part(memory, values, scratch, err);
        if (placed)
            move_parts(values);
    }
    ws_scratch_free(memory, scratch);
    values->bytes += rc ? 0 : bytes;
    return rc;
}

void ws_values_advance(struct ws_values *values, uint64_t bytes, uint32_t crc)
{
    values->bytes += bytes;
    if (bytes)
        ws_crc_sum_add(&values->crc, values->bytes, crc);
}

int ws_values_place(struct ws_memory *memory, struct ws_values *values, struct ws_error *err)
{
    int rc = values->region ? 0 : ws_region_new(memory, values->bytes, &values->region, err);
    if (!rc)
        move_parts(values);
    return rc;
}

void ws_values_free(struct ws_memory *memory, struct ws_values *values)
{
    while (values->first) {
        struct ws_part *part = values->first;
        values->first = part->next;
        ws_scratch_free(memory, &part->scratch);
        free(part);
    }
    values->last = NULL;
}
