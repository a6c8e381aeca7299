/* A keyed permutation of [0, rows), read at any position in constant time and memory.
 *
 * Saved state stands for these orders, so they never change. Up to WS_ORDER_TABLE_ROWS rows it is a
 * Fisher-Yates table, because a Feistel network on so few bits is visibly biased. Above that a
 * position is two digits, `high * 2^low_bits + low`, and eight Feistel rounds add a hash of each to
 * the other. The high digit's radix is just large enough, so a result is seldom past the last row;
 * one that is goes through the rounds again. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WS_ORDER_TABLE_ROWS = 4096,
    WS_ORDER_ROUNDS = 8,
    WS_ORDER_LANES = 32
};
#define WS_ORDER_MULTIPLIER_1 0x21f0aaadU
#define WS_ORDER_MULTIPLIER_2 0x735a2d97U

struct ws_feistel {
    unsigned low_bits;   /* at most 32 */
    uint32_t high_radix; /* at most 2^31 */
    uint32_t keys[WS_ORDER_ROUNDS];
};

/* One trip through the rounds for each of `count` positions in a row. */
typedef void ws_rounds_fn(const struct ws_feistel *feistel, uint64_t position, size_t count,
                          int64_t *out);
#ifdef __x86_64__
ws_rounds_fn ws_order_rounds_avx2; /* `count` is a multiple of WS_ORDER_LANES */
#else
#define ws_order_rounds_avx2 NULL
#endif

struct ws_permutation { /* Never changes once made: any thread may read it. */
    uint64_t rows;
    ws_rounds_fn *vector_rounds; /* or NULL */
    struct ws_feistel feistel;
    uint16_t table[WS_ORDER_TABLE_ROWS];
};

/* `rows` is at most INT64_MAX. */
void ws_permutation_init(struct ws_permutation *permutation, uint64_t rows, uint64_t key,
                         bool avx2);

/* The positions must lie below `rows`. */
int64_t ws_permutation_at(const struct ws_permutation *permutation, uint64_t position);
void ws_permutation_fill(const struct ws_permutation *permutation, uint64_t position, size_t count,
                         int64_t *out);
