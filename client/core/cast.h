/* Converting numbers while they are gathered, rounding as NumPy and ml_dtypes do. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum ws_scalar {
    WS_SCALAR_OTHER, /* can only be copied */
    WS_SCALAR_BOOL,
    WS_SCALAR_INT8,
    WS_SCALAR_INT16,
    WS_SCALAR_INT32,
    WS_SCALAR_INT64,
    WS_SCALAR_UINT8,
    WS_SCALAR_UINT16,
    WS_SCALAR_UINT32,
    WS_SCALAR_UINT64,
    WS_SCALAR_FLOAT16,
    WS_SCALAR_BFLOAT16,
    WS_SCALAR_FLOAT32,
    WS_SCALAR_FLOAT64,
    WS_SCALAR_COUNT
};

enum ws_scalar ws_scalar_named(const char *dtype);
const char *ws_scalar_name(enum ws_scalar scalar);
size_t ws_scalar_bytes(enum ws_scalar scalar);

enum {
    WS_CAST_LANES = 8
};

/* The bits of a double that are folded into one before it becomes a bfloat16 by way of a float.
 * What is left fits a float exactly, subnormals included, so there is only one rounding. */
#define WS_BFLOAT_ODD_MASK 0xffffffffffULL

/* Converts a multiple of WS_CAST_LANES items. False if one does not fit an integer target. */
typedef bool ws_cast_fn(const void *in, void *out, size_t count);

struct ws_cast {
    enum ws_scalar from;
    enum ws_scalar to;
    size_t from_bytes;
    size_t to_bytes;
    ws_cast_fn *kernel; /* or NULL */
};

/* The targets are the four floats, int32, uint32 and int64. False for any other pair. */
bool ws_cast_init(struct ws_cast *cast, enum ws_scalar from, enum ws_scalar to, bool avx2);

/* False if a value does not fit an integer target. Floats are cut towards zero. */
bool ws_cast_run(const struct ws_cast *cast, const void *in, void *out, size_t count);

#ifdef __x86_64__
ws_cast_fn *ws_cast_kernel_avx2(enum ws_scalar from, enum ws_scalar to);
#else
#define ws_cast_kernel_avx2(from, to) NULL
#endif
