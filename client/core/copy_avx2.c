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

static inline void stream_16(const uint8_t *in, uint8_t *out)
{
    _mm_stream_si128((__m128i *)out, _mm_loadu_si128((const __m128i *)in));
}

void ws_stream_rows_avx2(const uint8_t *const *rows, size_t count, size_t row_bytes, uint8_t *out)
{
    const size_t distance = ws_copy_distance(row_bytes);
    for (size_t i = 0; i < count; i++, out += row_bytes) {
        /* In a long row, the next one is too far ahead: its lines would be evicted before use. */
        const uint8_t *row = rows[i], *ahead = row_bytes > 8192 ? row + 4096 : rows[i + distance];
        size_t at = 0;
        for (; at + WS_CACHE_LINE_BYTES <= row_bytes; at += WS_CACHE_LINE_BYTES) {
            __builtin_prefetch(ahead + at, 0, 2);
            stream_16(row + at, out + at);
            stream_16(row + at + 16, out + at + 16);
            stream_16(row + at + 32, out + at + 32);
            stream_16(row + at + 48, out + at + 48);
        }
        __builtin_prefetch(ahead + row_bytes - 1, 0, 2);
        for (; at < row_bytes; at += 16)
            stream_16(row + at, out + at);
    }
    _mm_sfence(); /* a lock does not order these stores */
}
