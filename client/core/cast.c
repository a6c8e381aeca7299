#include "core/cast.h"

#include "contract/checked.h"

#include <math.h>
#include <string.h>

enum {
    BLOCK = 256
};

static const struct {
    const char *name;
    size_t bytes;
} scalars[WS_SCALAR_COUNT] = {
    [WS_SCALAR_OTHER] = {"", 1},          [WS_SCALAR_BOOL] = {"bool", 1},
    [WS_SCALAR_INT8] = {"int8", 1},       [WS_SCALAR_INT16] = {"int16", 2},
    [WS_SCALAR_INT32] = {"int32", 4},     [WS_SCALAR_INT64] = {"int64", 8},
    [WS_SCALAR_UINT8] = {"uint8", 1},     [WS_SCALAR_UINT16] = {"uint16", 2},
    [WS_SCALAR_UINT32] = {"uint32", 4},   [WS_SCALAR_UINT64] = {"uint64", 8},
    [WS_SCALAR_FLOAT16] = {"float16", 2}, [WS_SCALAR_BFLOAT16] = {"bfloat16", 2},
    [WS_SCALAR_FLOAT32] = {"float32", 4}, [WS_SCALAR_FLOAT64] = {"float64", 8},
};

enum ws_scalar ws_scalar_named(const char *dtype)
{
    for (int i = 0; i < WS_SCALAR_COUNT; i++)
        if (strcmp(scalars[i].name, dtype) == 0)
            return (enum ws_scalar)i;
    return WS_SCALAR_OTHER;
}

const char *ws_scalar_name(enum ws_scalar scalar)
{
    return scalars[scalar].name;
}

size_t ws_scalar_bytes(enum ws_scalar scalar)
{
    return scalars[scalar].bytes;
}

union word {
    float value;
    uint32_t bits;
};

static float from_half(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    union word word = {.bits = (uint32_t)(half & 0x7fff) << 13};
    if (word.bits >= 0x0f800000)
        word.bits |= 0x7f800000;
    else if (word.bits >= 0x00800000)
        word.bits += 112U << 23;
    else
        word.value = (float)(half & 0x3ff) * 0x1p-24F;
    word.bits |= sign;
    return word.value;
}

/* From a double, because rounding to a float first would round twice. */
static uint16_t to_half(double value)
{
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    if (!(size < 65520))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    if (size < 0x1p-14)
        return sign | (uint16_t)lrint(size * 0x1p24);
    uint64_t bits;
    memcpy(&bits, &size, sizeof bits);
    bits += ((uint64_t)1 << 41) - 1 + ((bits >> 42) & 1);
    return sign | (uint16_t)((bits >> 42) - ((1023 - 15) << 10));
}

static float from_bfloat(uint16_t bfloat)
{
    return (union word){.bits = (uint32_t)bfloat << 16}.value;
}

/* Drops the bits of `mask`, but sets the next one if any was set. A later, coarser rounding then
 * gives what one rounding of the exact value would. */
static uint64_t round_to_odd(uint64_t bits, uint64_t mask)
{
    return (bits | ((bits & mask) + mask)) & ~mask;
}

static uint16_t to_bfloat(double value)
{
    uint64_t wide;
    memcpy(&wide, &value, sizeof wide);
    wide = round_to_odd(wide, WS_BFLOAT_ODD_MASK);
    memcpy(&value, &wide, sizeof value);
    uint32_t bits = (union word){.value = (float)value}.bits;
    if (isnan(value))
        return (uint16_t)((bits >> 16 & 0x8000) | 0x7fc0);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Sets out[i] for each `x` of the input. */
#define CONVERT(in_type, out_type, expression)                                                     \
    for (size_t i = 0; i < count; i++) {                                                           \
        in_type x = ((const in_type *)in)[i];                                                      \
        ((out_type *)out)[i] = (out_type)(expression);                                             \
    }

static void widen_integers(enum ws_scalar from, const void *in, int64_t *out, size_t count)
{
    switch (from) {
    case WS_SCALAR_BOOL:
        CONVERT(uint8_t, int64_t, x != 0);
        break;
    case WS_SCALAR_INT8:
        CONVERT(int8_t, int64_t, x);
        break;
    case WS_SCALAR_INT16:
        CONVERT(int16_t, int64_t, x);
        break;
    case WS_SCALAR_INT32:
        CONVERT(int32_t, int64_t, x);
        break;
    case WS_SCALAR_UINT8:
        CONVERT(uint8_t, int64_t, x);
        break;
    case WS_SCALAR_UINT16:
        CONVERT(uint16_t, int64_t, x);
        break;
    case WS_SCALAR_UINT32:
        CONVERT(uint32_t, int64_t, x);
        break;
    default:
        memcpy(out, in, count * sizeof *out);
    }
}

static void widen_floats(enum ws_scalar from, const void *in, double *out, size_t count)
{
    if (from == WS_SCALAR_FLOAT16) {
        CONVERT(uint16_t, double, from_half(x));
    } else if (from == WS_SCALAR_BFLOAT16) {
        CONVERT(uint16_t, double, from_bfloat(x));
    } else if (from == WS_SCALAR_FLOAT32) {
        CONVERT(float, double, x);
    } else {
        memcpy(out, in, count * sizeof *out);
    }
}

static void integers_to_doubles(const struct ws_cast *cast, const int64_t *in, double *out,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool negative = in[i] < 0 && cast->from != WS_SCALAR_UINT64;
        uint64_t size = negative ? -(uint64_t)in[i] : (uint64_t)in[i];
        if (size >> 53 && cast->to != WS_SCALAR_FLOAT64)
            size = round_to_odd(size, 0x7ff);
        out[i] = negative ? -(double)size : (double)size;
    }
}

static bool doubles_to_integers(const double *in, int64_t *out, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!(in[i] >= -0x1p63 && in[i] < 0x1p63))
            return false;
    CONVERT(double, int64_t, x);
    return true;
}

static void narrow_floats(enum ws_scalar to, const double *in, void *out, size_t count)
{
    if (to == WS_SCALAR_FLOAT16) {
        CONVERT(double, uint16_t, to_half(x));
    } else if (to == WS_SCALAR_BFLOAT16) {
        CONVERT(double, uint16_t, to_bfloat(x));
    } else if (to == WS_SCALAR_FLOAT32) {
        CONVERT(double, float, x);
    } else {
        memcpy(out, in, count * sizeof *in);
    }
}

static bool narrow_integers(const struct ws_cast *cast, const int64_t *in, void *out, size_t count)
{
    int64_t lowest = INT64_MIN, highest = INT64_MAX;
    if (cast->to == WS_SCALAR_INT64) {
        memcpy(out, in, count * sizeof *in);
    } else {
        lowest = INT32_MIN;
        highest = cast->to == WS_SCALAR_INT32 ? INT32_MAX : UINT32_MAX;
        CONVERT(int64_t, uint32_t, x);
    }
    if (cast->from == WS_SCALAR_UINT64 || cast->to == WS_SCALAR_UINT32)
        lowest = 0;
    bool fits = true;
    for (size_t i = 0; i < count; i++)
        fits &= (in[i] >= lowest) & (in[i] <= highest);
    return fits;
}

static bool is_float(enum ws_scalar scalar)
{
    return scalar >= WS_SCALAR_FLOAT16;
}

static bool cast_block(const struct ws_cast *cast, const void *in, void *out, size_t count)
{
    int64_t integers[BLOCK];
    double doubles[BLOCK];
    if (is_float(cast->from)) {
        widen_floats(cast->from, in, doubles, count);
        if (!is_float(cast->to) && !doubles_to_integers(doubles, integers, count))
            return false;
    } else {
        widen_integers(cast->from, in, integers, count);
        if (is_float(cast->to))
            integers_to_doubles(cast, integers, doubles, count);
    }
    if (!is_float(cast->to))
        return narrow_integers(cast, integers, out, count);
    narrow_floats(cast->to, doubles, out, count);
    return true;
}

bool ws_cast_init(struct ws_cast *cast, enum ws_scalar from, enum ws_scalar to, bool avx2)
{
    *cast = (struct ws_cast){from, to, ws_scalar_bytes(from), ws_scalar_bytes(to),
                             avx2 ? ws_cast_kernel_avx2(from, to) : NULL};
    return from != WS_SCALAR_OTHER && (is_float(to) || to == WS_SCALAR_INT32 ||
                                       to == WS_SCALAR_UINT32 || to == WS_SCALAR_INT64);
}

bool ws_cast_run(const struct ws_cast *cast, const void *in, void *out, size_t count)
{
    size_t done = cast->kernel ? count - count % WS_CAST_LANES : 0;
    if (done && !cast->kernel(in, out, done))
        return false;
    for (; done < count; done += BLOCK)
        if (!cast_block(cast, (const char *)in + done * cast->from_bytes,
                        (char *)out + done * cast->to_bytes, ws_min(BLOCK, count - done)))
            return false;
    return true;
}
