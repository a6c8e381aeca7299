/* A private buffer that grows, for bytes whose final place is not known yet. Small ones come from
 * the table's heap and are recycled. Large ones are mappings, which grow without a copy and can be
 * given up bit by bit. All zeros is an empty buffer. One thread uses a buffer at a time. */
#pragma once
#include "store/memory.h"

struct ws_scratch {
    uint8_t *data;
    size_t used;
    size_t room; /* charged to the budget, and so free to write */
    size_t capacity;
    size_t slack; /* beyond `room`: not charged, but maybe resident from an earlier use */
};

/* Makes `room - used` at least `bytes`. May move the data. */
WS_MUST_CHECK int ws_scratch_grow(struct ws_memory *memory, struct ws_scratch *scratch,
                                  size_t bytes, struct ws_error *err);

WS_MUST_CHECK int ws_scratch_append(struct ws_memory *memory, struct ws_scratch *scratch,
                                    const void *data, size_t bytes, struct ws_error *err);

/* Gives up the spare room of a buffer that has to wait. May move the data. */
void ws_scratch_trim(struct ws_memory *memory, struct ws_scratch *scratch);

/* Frees what it can of a range that has been read for the last time. Several threads may call it.
 * Take the sum of what it returns from `room` before the buffer is freed. */
size_t ws_scratch_release(struct ws_memory *memory, const struct ws_scratch *scratch, size_t offset,
                          size_t bytes);

/* Leaves the buffer empty. */
void ws_scratch_free(struct ws_memory *memory, struct ws_scratch *scratch);
