#include "core/order.h"

#include <immintrin.h>

enum {
    VECTORS = WS_ORDER_LANES / 8 /* side by side, so that their multiplies overlap */
};

static inline __m256i hash_digits(__m256i digits, uint32_t key)
{
    __m256i x = _mm256_xor_si256(digits, _mm256_set1_epi32((int)key));
    x = _mm256_mullo_epi32(x, _mm256_set1_epi32(WS_ORDER_MULTIPLIER_1));
    x = _mm256_xor_si256(x, _mm256_srli_epi32(x, 15));
    return _mm256_mullo_epi32(x, _mm256_set1_epi32(WS_ORDER_MULTIPLIER_2));
}

/* The upper halves of the products. */
static inline __m256i scale(__m256i hashes, __m256i radix)
{
    __m256i even = _mm256_srli_epi64(_mm256_mul_epu32(hashes, radix), 32);
    return _mm256_blend_epi32(even, _mm256_mul_epu32(_mm256_srli_epi64(hashes, 32), radix), 0xaa);
}

/* The lower halves of the 64-bit lanes of `a` and `b`, in turn. */
static inline __m256i interleave(__m256i a, __m256i b)
{
    return _mm256_blend_epi32(a, _mm256_slli_epi64(b, 32), 0xaa);
}

static inline __m256i lower_halves(__m256i x)
{
    return _mm256_blend_epi32(x, _mm256_setzero_si256(), 0xaa);
}

void ws_order_rounds_avx2(const struct ws_feistel *feistel, uint64_t position, size_t count,
                          int64_t *out)
{
    const __m256i radix = _mm256_set1_epi32((int)feistel->high_radix);
    const __m256i low_bits = _mm256_set1_epi64x(feistel->low_bits);
    const __m256i spare_bits = _mm256_set1_epi32(32 - (int)feistel->low_bits);
    const __m256i low_mask = _mm256_srlv_epi32(_mm256_set1_epi32(-1), spare_bits);
    const __m256i four = _mm256_set1_epi64x(4);
    __m256i next =
        _mm256_add_epi64(_mm256_set1_epi64x((int64_t)position), _mm256_setr_epi64x(0, 1, 2, 3));
    for (const int64_t *end = out + count; out < end;) {
        __m256i low[VECTORS], high[VECTORS];
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) {
            __m256i a = next, b = _mm256_add_epi64(a, four);
            next = _mm256_add_epi64(b, four);
            low[v] = _mm256_and_si256(interleave(a, b), low_mask);
            high[v] = interleave(_mm256_srlv_epi64(a, low_bits), _mm256_srlv_epi64(b, low_bits));
        }
        for (unsigned round = 0; round < WS_ORDER_ROUNDS; round += 2) {
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++) {
                __m256i sum = _mm256_add_epi32(
                    high[v], scale(hash_digits(low[v], feistel->keys[round]), radix));
                high[v] = _mm256_min_epu32(sum, _mm256_sub_epi32(sum, radix));
                __m256i hashes = hash_digits(high[v], feistel->keys[round + 1]);
                low[v] = _mm256_xor_si256(low[v], _mm256_srlv_epi32(hashes, spare_bits));
            }
        }
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++, out += 8) {
            __m256i a = _mm256_sllv_epi64(lower_halves(high[v]), low_bits);
            __m256i b = _mm256_sllv_epi64(_mm256_srli_epi64(high[v], 32), low_bits);
            _mm256_storeu_si256((__m256i *)out, _mm256_or_si256(a, lower_halves(low[v])));
            _mm256_storeu_si256((__m256i *)(out + 4),
                                _mm256_or_si256(b, _mm256_srli_epi64(low[v], 32)));
        }
    }
}
