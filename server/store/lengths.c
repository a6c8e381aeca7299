/* A run is a varint of twice its length, plus one if a varint of its repeats follows. */
#include "store/lengths.h"

#include "contract/checked.h"

#include <stdlib.h>

enum {
    MAX_RUN_BYTES = 20,
    BLOCK_OFFSETS = 32768 /* written, then checksummed while in the cache */
};

#define RELEASE_BYTES (4 * WS_MIB)

static uint8_t *put_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        *out++ = (uint8_t)(value | 128);
    *out++ = (uint8_t)value;
    return out;
}

static uint64_t get_varint(const uint8_t **in)
{
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
        uint8_t byte = *(*in)++;
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return value;
    }
}

uint64_t ws_lengths_sum(const struct ws_lengths *lengths)
{
    uint64_t sum;
    if (!ws_multiply(lengths->last, lengths->repeats, &sum) ||
        !ws_add(sum, lengths->closed_sum, &sum) || sum > WS_MAX_ITEMS)
        return UINT64_MAX;
    return sum;
}

int ws_lengths_check(const struct ws_lengths *lengths, struct ws_error *err)
{
    if (ws_lengths_sum(lengths) > WS_MAX_ITEMS || ws_lengths_count(lengths) > WS_MAX_ITEMS)
        return ws_fail(err, WS_LIMIT, "a column's lists hold more than the limit of 2^56 items");
    return 0;
}

static int close_run(struct ws_memory *memory, struct ws_lengths *lengths, struct ws_error *err)
{
    struct ws_scratch *closed = &lengths->closed;
    if (!lengths->repeats)
        return 0;
    int rc = ws_lengths_check(lengths, err);
    if (!rc && closed->room - closed->used < MAX_RUN_BYTES)
        rc = ws_scratch_grow(memory, closed, MAX_RUN_BYTES, err);
    if (rc)
        return rc;
    lengths->closed_sum += lengths->last * lengths->repeats;
    lengths->closed_count += lengths->repeats;
    uint8_t *out =
        put_varint(closed->data + closed->used, lengths->last * 2 + (lengths->repeats > 1));
    if (lengths->repeats > 1)
        out = put_varint(out, lengths->repeats);
    closed->used = (size_t)(out - closed->data);
    lengths->repeats = 0;
    return 0;
}

int ws_lengths_add(struct ws_memory *memory, struct ws_lengths *lengths, uint64_t length,
                   uint64_t repeats, struct ws_error *err)
{
    if (!repeats)
        return 0;
    int rc = length == lengths->last ? 0 : close_run(memory, lengths, err);
    if (rc)
        return rc;
    lengths->last = length;
    lengths->repeats += repeats;
    return 0;
}

int ws_lengths_join(struct ws_memory *memory, struct ws_lengths *lengths,
                    const struct ws_lengths *more, struct ws_error *err)
{
    if (more->closed_count) {
        int rc = close_run(memory, lengths, err);
        if (!rc)
            rc = ws_scratch_append(memory, &lengths->closed, more->closed.data, more->closed.used,
                                   err);
        if (rc)
            return rc;
        lengths->closed_count += more->closed_count;
        lengths->closed_sum += more->closed_sum;
    }
    int rc = ws_lengths_add(memory, lengths, more->last, more->repeats, err);
    return rc ? rc : ws_lengths_check(lengths, err);
}

struct expansion {
    struct ws_chore chore;
    struct ws_lengths lengths;
    struct ws_region *region;
    struct ws_crc_sum *crc;
    uint64_t crc_offset;
};

struct reader {
    const struct ws_lengths *lengths;
    size_t position;
    uint64_t length;
    uint64_t left; /* of the current run */
    uint64_t offset;
};

static void next_run(struct reader *reader)
{
    const struct ws_scratch *closed = &reader->lengths->closed;
    if (reader->position == closed->used) {
        reader->length = reader->lengths->last;
        reader->left = reader->lengths->repeats;
        return;
    }
    const uint8_t *in = closed->data + reader->position;
    uint64_t head = get_varint(&in);
    reader->length = head / 2;
    reader->left = head % 2 ? get_varint(&in) : 1;
    reader->position = (size_t)(in - closed->data);
}

static void read_offsets(struct reader *shared, uint64_t *out, size_t count)
{
    struct reader reader = *shared; /* a copy, which `out` cannot alias */
    for (size_t i = 0; i < count; i++) {
        if (!reader.left)
            next_run(&reader);
        reader.left--;
        out[i] = reader.offset += reader.length;
    }
    *shared = reader;
}

static int expand(struct ws_chore *chore, uint64_t slice, struct ws_error *err)
{
    (void)slice;
    struct expansion *job = (struct expansion *)chore;
    struct ws_region *region = job->region;
    struct ws_scratch *closed = &job->lengths.closed;
    struct reader reader = {.lengths = &job->lengths, .left = 1}; /* the leading zero */
    size_t released = 0;
    uint32_t crc = 0;
    for (uint64_t done = 0; done < region->bytes;) {
        size_t bytes = ws_min(region->bytes - done, BLOCK_OFFSETS * sizeof(uint64_t));
        int rc = ws_region_prepare(region, done, bytes, err);
        if (rc)
            return rc;
        read_offsets(&reader, (uint64_t *)(region->start + done), bytes / sizeof(uint64_t));
        crc = ws_crc_update(crc, region->start + done, bytes);
        done += bytes;
        if (reader.position - released >= RELEASE_BYTES) {
            closed->room -= ws_scratch_release(region->memory, closed, released, RELEASE_BYTES);
            released += RELEASE_BYTES;
        }
    }
    ws_crc_sum_add(job->crc, job->crc_offset + region->bytes, crc);
    return 0;
}

static void end_expansion(struct ws_chore *chore)
{
    struct expansion *job = (struct expansion *)chore;
    ws_scratch_free(job->region->memory, &job->lengths.closed);
    free(job);
}

int ws_lengths_place(struct ws_lengths *lengths, struct ws_region *region, struct ws_crc_sum *crc,
                     uint64_t crc_offset, struct ws_error *err)
{
    struct expansion *job = malloc(sizeof *job);
    if (!job)
        return ws_fail_memory(err);
    *job = (struct expansion){
        {.run = expand, .end = end_expansion, .slices = 1}, *lengths, region, crc, crc_offset};
    *lengths = (struct ws_lengths){0};
    ws_crew_add(region->memory->crew, &job->chore, region->bytes >= WS_MIB);
    return 0;
}
