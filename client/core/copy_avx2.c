#include "core/copy.h"

#include <immintrin.h>

static inline void copy_line(const uint8_t *in, uint8_t *out)
{
    __m256i first = _mm256_loadu_si256((const __m256i *)in);
    __m256i second = _mm256_loadu_si256((const __m256i *)(in + 32));
    _mm256_storeu_si256((__m256i *)out, first);
    _mm256_storeu_si256((__m256i *)(out + 32), second);
}

/* One prefetch for each line copied keeps memory evenly busy; a burst for each row stalls. */
void ws_copy_rows_avx2(const uint8_t *const *rows, size_t count, size_t row_bytes, uint8_t *out)
{
    if (row_bytes <= WS_CACHE_LINE_BYTES || row_bytes > 8192) {
        ws_copy_rows(rows, count, row_bytes, out);
        return;
    }
    const size_t distance = ws_copy_distance(row_bytes);
    const size_t last = row_bytes - WS_CACHE_LINE_BYTES;
    for (size_t i = 0; i < count; i++, out += row_bytes) {
        const uint8_t *row = rows[i], *ahead = rows[i + distance];
        for (size_t at = 0; at < last; at += WS_CACHE_LINE_BYTES) {
            __builtin_prefetch(ahead + at);
            copy_line(row + at, out + at);
        }
        __builtin_prefetch(ahead + last);
        __builtin_prefetch(ahead + row_bytes - 1);
        copy_line(row + last, out + last);
    }
}
