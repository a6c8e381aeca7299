/* The lengths of the lists at one level of a column, until they become offsets or an axis. They
 * are kept as runs: equal ones take no memory, and others a byte or two. All zeros is empty. */
#pragma once
#include "store/crc.h"
#include "store/region.h"
#include "store/scratch.h"

#include <stdbool.h>

/* Of the sum and the count of one level's lengths. */
#define WS_MAX_ITEMS ((uint64_t)1 << 56)

struct ws_lengths {
    uint64_t last;    /* the open run: this length, */
    uint64_t repeats; /* so many times */
    uint64_t closed_count;
    uint64_t closed_sum;
    struct ws_scratch closed; /* the earlier runs; empty only if all lengths are equal */
};

WS_MUST_CHECK int ws_lengths_add(struct ws_memory *memory, struct ws_lengths *lengths,
                                 uint64_t length, uint64_t repeats, struct ws_error *err);

/* Appends all of `more`. */
WS_MUST_CHECK int ws_lengths_join(struct ws_memory *memory, struct ws_lengths *lengths,
                                  const struct ws_lengths *more, struct ws_error *err);

static inline uint64_t ws_lengths_count(const struct ws_lengths *lengths)
{
    return lengths->closed_count + lengths->repeats;
}

/* UINT64_MAX if it is past WS_MAX_ITEMS. */
uint64_t ws_lengths_sum(const struct ws_lengths *lengths);

WS_MUST_CHECK int ws_lengths_check(const struct ws_lengths *lengths, struct ws_error *err);

/* Whether there are some, and all equal `last`. */
static inline bool ws_lengths_are_equal(const struct ws_lengths *lengths)
{
    return lengths->repeats && !lengths->closed_count;
}

/* Has the crew write count + 1 offsets to the region, and add them to `crc` as if they began at
 * `crc_offset`. Leaves `lengths` empty. */
WS_MUST_CHECK int ws_lengths_place(struct ws_lengths *lengths, struct ws_region *region,
                                   struct ws_crc_sum *crc, uint64_t crc_offset,
                                   struct ws_error *err);
