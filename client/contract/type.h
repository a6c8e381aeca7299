/* The type of a column: zero or more levels of 64-bit offsets over one array of equal values.
 *
 *   fixed    depth 0                    values[rows][shape...]
 *   bytes    depth 0, binary or text    offsets[rows + 1] over bytes
 *   ragged   depth n                    n levels of offsets over a fixed or bytes column */
#pragma once
#include "contract/error.h"

#include <stdbool.h>

enum {
    WS_MAX_DIMS = 16,
    WS_MAX_LEVELS = 8,
    WS_MAX_COLUMNS = 16384,
    WS_MAX_NAME_BYTES = 1024,
    WS_TYPE_TEXT_BYTES = 256
};

/* Part of the sealed layout. Unused bytes are zero, so two types compare with memcmp. */
struct ws_type {
    char dtype[32];      /* NumPy's name, in native byte order; or "bfloat16", "binary", "text" */
    uint64_t item_bytes; /* of one scalar; 1 for binary and text */
    uint32_t depth;      /* levels of lists, not counting the offsets of binary and text */
    uint32_t ndim;       /* 0 for binary and text */
    uint64_t shape[WS_MAX_DIMS];
};
_Static_assert(sizeof(struct ws_type) == 176, "the sealed layout is fixed");

/* A scalar type from a name such as "float16", "bool", "datetime64[ns]", "U7", "S3" or "text". */
WS_MUST_CHECK int ws_type_init(struct ws_type *type, const char *dtype, struct ws_error *err);

/* Checks a type that came from outside: known dtype, limits kept, no overflow in its size. */
WS_MUST_CHECK int ws_type_check(const struct ws_type *type, struct ws_error *err);

bool ws_type_is_bytes(const struct ws_type *type);

/* How many arrays of offsets a column of this type has. */
unsigned ws_type_levels(const struct ws_type *type);

/* The size of one value of a checked type, which for a fixed column is one row. */
uint64_t ws_type_value_bytes(const struct ws_type *type);

/* Writes "float32[128,9]", "int64[*]" or "text[*]" for messages, and returns `out`. */
const char *ws_type_describe(const struct ws_type *type, char out[WS_TYPE_TEXT_BYTES]);
