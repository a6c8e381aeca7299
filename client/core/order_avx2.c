#include "core/order.h"

#include <immintrin.h>

static inline __m256i round_function(__m256i half, uint32_t key, unsigned bits)
{
    __m256i x = _mm256_xor_si256(half, _mm256_set1_epi32((int)key));
    x = _mm256_mullo_epi32(x, _mm256_set1_epi32(WS_ORDER_MULTIPLIER_1));
    x = _mm256_xor_si256(x, _mm256_srli_epi32(x, 15));
    x = _mm256_mullo_epi32(x, _mm256_set1_epi32(WS_ORDER_MULTIPLIER_2));
    return _mm256_srlv_epi32(x, _mm256_set1_epi32(32 - (int)bits));
}

void ws_order_rounds_avx2(const struct ws_feistel *feistel, uint32_t *low, uint32_t *high,
                          size_t count)
{
    const struct ws_feistel f = *feistel;
    /* Rounds outside, so that the multiplies of many vectors overlap. */
    for (unsigned round = 0; round < WS_ORDER_ROUNDS; round += 2) {
        for (size_t i = 0; i < count; i += 8) {
            __m256i l = _mm256_loadu_si256((const __m256i *)(low + i));
            __m256i h = _mm256_loadu_si256((const __m256i *)(high + i));
            h = _mm256_xor_si256(h, round_function(l, f.keys[round], f.high_bits));
            l = _mm256_xor_si256(l, round_function(h, f.keys[round + 1], f.low_bits));
            _mm256_storeu_si256((__m256i *)(low + i), l);
            _mm256_storeu_si256((__m256i *)(high + i), h);
        }
    }
}
