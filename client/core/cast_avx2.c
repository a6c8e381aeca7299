#include "core/cast.h"

#include <immintrin.h>
#include <stdint.h>

/* Every kernel is one loop that loads eight items and stores them. The compiler folds the switches
 * away, since each kernel passes constants. */
#define INLINE static inline __attribute__((always_inline))

INLINE __m256i load_integers(enum ws_scalar from, const void *in, size_t i)
{
    switch (from) {
    case WS_SCALAR_UINT8:
        return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)((const uint8_t *)in + i)));
    case WS_SCALAR_INT16:
        return _mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)((const int16_t *)in + i)));
    case WS_SCALAR_UINT16:
        return _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)((const uint16_t *)in + i)));
    default:
        return _mm256_loadu_si256((const void *)((const int32_t *)in + i));
    }
}

INLINE __m256 load_floats(enum ws_scalar from, const void *in, size_t i)
{
    switch (from) {
    case WS_SCALAR_FLOAT16:
        return _mm256_cvtph_ps(_mm_loadu_si128((const void *)((const uint16_t *)in + i)));
    case WS_SCALAR_BFLOAT16:
        return _mm256_castsi256_ps(_mm256_slli_epi32(load_integers(WS_SCALAR_UINT16, in, i), 16));
    case WS_SCALAR_FLOAT32:
        return _mm256_loadu_ps((const float *)in + i);
    case WS_SCALAR_FLOAT64:
        return _mm256_set_m128(_mm256_cvtpd_ps(_mm256_loadu_pd((const double *)in + i + 4)),
                               _mm256_cvtpd_ps(_mm256_loadu_pd((const double *)in + i)));
    default:
        return _mm256_cvtepi32_ps(load_integers(from, in, i));
    }
}

INLINE __m128i to_bfloats(__m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i top = _mm256_srli_epi32(bits, 16);
    __m256i half =
        _mm256_add_epi32(_mm256_and_si256(top, _mm256_set1_epi32(1)), _mm256_set1_epi32(0x7fff));
    __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, half), 16);
    __m256i nan = _mm256_or_si256(_mm256_and_si256(top, _mm256_set1_epi32(0x8000)),
                                  _mm256_set1_epi32(0x7fc0));
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    rounded = _mm256_blendv_epi8(rounded, nan, is_nan);
    return _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
}

INLINE bool convert(enum ws_scalar from, enum ws_scalar to, const void *in, void *out, size_t count)
{
    for (size_t i = 0; i < count; i += WS_CAST_LANES) {
        if (to == WS_SCALAR_INT32)
            _mm256_storeu_si256((void *)((int32_t *)out + i), load_integers(from, in, i));
        else if (to == WS_SCALAR_FLOAT32)
            _mm256_storeu_ps((float *)out + i, load_floats(from, in, i));
        else if (to == WS_SCALAR_BFLOAT16)
            _mm_storeu_si128((void *)((uint16_t *)out + i), to_bfloats(load_floats(from, in, i)));
        else
            _mm_storeu_si128((void *)((uint16_t *)out + i),
                             _mm256_cvtps_ph(load_floats(from, in, i), _MM_FROUND_TO_NEAREST_INT));
    }
    return true;
}

INLINE __m128 load_rounded_to_odd(const double *in)
{
    const __m256i mask = _mm256_set1_epi64x(WS_BFLOAT_ODD_MASK);
    __m256i bits = _mm256_loadu_si256((const void *)in);
    bits = _mm256_or_si256(bits, _mm256_add_epi64(_mm256_and_si256(bits, mask), mask));
    return _mm256_cvtpd_ps(_mm256_castsi256_pd(_mm256_andnot_si256(mask, bits)));
}

static bool float64_to_bfloat16(const void *in, void *out, size_t count)
{
    for (size_t i = 0; i < count; i += WS_CAST_LANES) {
        __m256 values = _mm256_set_m128(load_rounded_to_odd((const double *)in + i + 4),
                                        load_rounded_to_odd((const double *)in + i));
        _mm_storeu_si128((void *)((uint16_t *)out + i), to_bfloats(values));
    }
    return true;
}

static bool int64_to_int32(const void *in, void *out, size_t count)
{
    const __m256i bias = _mm256_set1_epi64x((int64_t)1 << 31);
    __m256i seen = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += WS_CAST_LANES) {
        __m256i a = _mm256_loadu_si256((const void *)((const int64_t *)in + i));
        __m256i b = _mm256_loadu_si256((const void *)((const int64_t *)in + i + 4));
        seen = _mm256_or_si256(
            seen, _mm256_or_si256(_mm256_add_epi64(a, bias), _mm256_add_epi64(b, bias)));
        __m256 lows = _mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), 0x88);
        _mm256_storeu_si256((void *)((int32_t *)out + i),
                            _mm256_permute4x64_epi64(_mm256_castps_si256(lows), 0xd8));
    }
    seen = _mm256_srli_epi64(seen, 32);
    return _mm256_testz_si256(seen, seen);
}

#define KERNEL(name, from, to)                                                                     \
    static bool name(const void *in, void *out, size_t count)                                      \
    {                                                                                              \
        return convert(from, to, in, out, count);                                                  \
    }

KERNEL(uint8_to_int32, WS_SCALAR_UINT8, WS_SCALAR_INT32)
KERNEL(uint8_to_float16, WS_SCALAR_UINT8, WS_SCALAR_FLOAT16)
KERNEL(uint8_to_bfloat16, WS_SCALAR_UINT8, WS_SCALAR_BFLOAT16)
KERNEL(uint8_to_float32, WS_SCALAR_UINT8, WS_SCALAR_FLOAT32)
KERNEL(int16_to_int32, WS_SCALAR_INT16, WS_SCALAR_INT32)
KERNEL(int16_to_bfloat16, WS_SCALAR_INT16, WS_SCALAR_BFLOAT16)
KERNEL(int16_to_float32, WS_SCALAR_INT16, WS_SCALAR_FLOAT32)
KERNEL(uint16_to_int32, WS_SCALAR_UINT16, WS_SCALAR_INT32)
KERNEL(uint16_to_bfloat16, WS_SCALAR_UINT16, WS_SCALAR_BFLOAT16)
KERNEL(uint16_to_float32, WS_SCALAR_UINT16, WS_SCALAR_FLOAT32)
KERNEL(int32_to_float32, WS_SCALAR_INT32, WS_SCALAR_FLOAT32)
KERNEL(float16_to_bfloat16, WS_SCALAR_FLOAT16, WS_SCALAR_BFLOAT16)
KERNEL(float16_to_float32, WS_SCALAR_FLOAT16, WS_SCALAR_FLOAT32)
KERNEL(bfloat16_to_float32, WS_SCALAR_BFLOAT16, WS_SCALAR_FLOAT32)
KERNEL(float32_to_float16, WS_SCALAR_FLOAT32, WS_SCALAR_FLOAT16)
KERNEL(float32_to_bfloat16, WS_SCALAR_FLOAT32, WS_SCALAR_BFLOAT16)
KERNEL(float64_to_float32, WS_SCALAR_FLOAT64, WS_SCALAR_FLOAT32)

ws_cast_fn *ws_cast_kernel_avx2(enum ws_scalar from, enum ws_scalar to)
{
    static ws_cast_fn *const kernels[WS_SCALAR_COUNT][WS_SCALAR_COUNT] = {
        [WS_SCALAR_UINT8][WS_SCALAR_INT32] = uint8_to_int32,
        [WS_SCALAR_UINT8][WS_SCALAR_FLOAT16] = uint8_to_float16,
        [WS_SCALAR_UINT8][WS_SCALAR_BFLOAT16] = uint8_to_bfloat16,
        [WS_SCALAR_UINT8][WS_SCALAR_FLOAT32] = uint8_to_float32,
        [WS_SCALAR_INT16][WS_SCALAR_INT32] = int16_to_int32,
        [WS_SCALAR_INT16][WS_SCALAR_BFLOAT16] = int16_to_bfloat16,
        [WS_SCALAR_INT16][WS_SCALAR_FLOAT32] = int16_to_float32,
        [WS_SCALAR_UINT16][WS_SCALAR_INT32] = uint16_to_int32,
        [WS_SCALAR_UINT16][WS_SCALAR_BFLOAT16] = uint16_to_bfloat16,
        [WS_SCALAR_UINT16][WS_SCALAR_FLOAT32] = uint16_to_float32,
        [WS_SCALAR_INT32][WS_SCALAR_FLOAT32] = int32_to_float32,
        [WS_SCALAR_FLOAT16][WS_SCALAR_BFLOAT16] = float16_to_bfloat16,
        [WS_SCALAR_FLOAT16][WS_SCALAR_FLOAT32] = float16_to_float32,
        [WS_SCALAR_BFLOAT16][WS_SCALAR_FLOAT32] = bfloat16_to_float32,
        [WS_SCALAR_FLOAT32][WS_SCALAR_FLOAT16] = float32_to_float16,
        [WS_SCALAR_FLOAT32][WS_SCALAR_BFLOAT16] = float32_to_bfloat16,
        [WS_SCALAR_FLOAT64][WS_SCALAR_BFLOAT16] = float64_to_bfloat16,
        [WS_SCALAR_FLOAT64][WS_SCALAR_FLOAT32] = float64_to_float32,
        [WS_SCALAR_INT64][WS_SCALAR_INT32] = int64_to_int32,
    };
    return kernels[from][to];
}
