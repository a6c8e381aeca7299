/* The kernel's calls for getting pages, each with its fallback. */
#pragma once
#include "contract/error.h"

#include <stdatomic.h>
#include <stdbool.h>

/* What this machine allows. Any thread may use it. */
struct ws_pages {
    size_t page_bytes;
    bool huge;                /* false if WARMSET_HUGE_PAGES=off */
    atomic_bool can_collapse; /* until the kernel says that it cannot */
    bool may_write;           /* whether write() gives the same pages as a fault would */
    atomic_bool writing;
    unsigned node_count; /* NUMA nodes to interleave over; 1 if that is not allowed */
    unsigned long nodes[16];
};

void ws_pages_init(struct ws_pages *pages);

/* Private, untouched address space that starts on a huge page, or NULL. */
uint8_t *ws_pages_map(size_t bytes, int protection);

/* Sets the policy of a new shared mapping: interleaved, and small pages until told otherwise. */
void ws_pages_adopt(const struct ws_pages *pages, uint8_t *start, size_t bytes);

void ws_pages_allow_huge(const struct ws_pages *pages, uint8_t *start, size_t bytes);

/* Turns `count` unused huge pages of a memfd, at `file_offset`, into real ones. Gives how many of
 * the first are sure to be; the rest need ws_pages_populate. */
size_t ws_pages_collapse(struct ws_pages *pages, uint8_t *start, uint64_t file_offset,
                         size_t count);

/* A cheaper ws_pages_populate for `bytes` of `fd`, which gives false when it cannot be used. */
bool ws_pages_write(struct ws_pages *pages, uint8_t *start, size_t bytes, int fd,
                    uint64_t file_offset);

/* Makes small pages for a range that holds nothing yet. */
WS_MUST_CHECK int ws_pages_populate(const struct ws_pages *pages, uint8_t *start, size_t bytes,
                                    struct ws_error *err);
