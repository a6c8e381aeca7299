/* The bytes of a sealed dataset. All numbers are in native byte order.
 *
 *   0         header ─┬─▶ columns[]  ─┬─▶ offsets of each level: int64, first 0, never falling
 *                     │               └─▶ values
 *                     ├─▶ shards[]
 *                     ├─▶ strings       names and paths, each ending in NUL
 *                     └─▶ manifest      one JSON object; docs/protocol.md lists its keys
 *
 * Ranges lie anywhere after the header and start on a multiple of 64. Between them are holes, and
 * reading a hole takes RAM for good, so readers touch only the ranges. */
#pragma once
#include "contract/type.h"

#define WS_LAYOUT_MAGIC "warmset"
#define WS_MEMFD_NAME "warmset"
#define WS_HUGE_PAGE_BYTES ((uint64_t)2 << 20)
enum {
    WS_LAYOUT_VERSION = 1,
    WS_LAYOUT_ALIGNMENT = 64
};

struct ws_range {
    uint64_t offset;
    uint64_t bytes;
};

struct ws_layout_header {
    char magic[8];
    uint32_t version;
    uint32_t reserved;
    uint64_t rows;
    struct ws_range columns;
    struct ws_range shards;
    struct ws_range strings;
    struct ws_range manifest;
};
_Static_assert(sizeof(struct ws_layout_header) == 88, "the sealed layout is fixed");

struct ws_layout_column {
    uint64_t name; /* offset into the strings */
    /* zlib's CRC-32 of the values, and of all levels of offsets end to end (0 if there are none).
     * Saved iterator state depends on them, so they depend on the column's content alone. */
    uint32_t values_crc;
    uint32_t offsets_crc;
    struct ws_type type;
    struct ws_range offsets[WS_MAX_LEVELS];
    struct ws_range values;
};
_Static_assert(sizeof(struct ws_layout_column) == 336, "the sealed layout is fixed");

struct ws_layout_shard {
    uint64_t path; /* offset into the strings */
    uint64_t first_row;
    uint64_t rows;
};
_Static_assert(sizeof(struct ws_layout_shard) == 24, "the sealed layout is fixed");

/* Checks the header, the tables, and both ends of each array of offsets against `size_bytes`. Its
 * time does not grow with the rows. */
WS_MUST_CHECK int ws_layout_check(const uint8_t *base, uint64_t size_bytes, struct ws_error *err);
