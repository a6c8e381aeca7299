/* Arithmetic on sizes that came from outside. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define WS_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define WS_KIB ((uint64_t)1 << 10)
#define WS_MIB ((uint64_t)1 << 20)
#define WS_GIB ((uint64_t)1 << 30)

/* Both are false on overflow. */
static inline bool ws_add(uint64_t a, uint64_t b, uint64_t *out)
{
    return !__builtin_add_overflow(a, b, out);
}

static inline bool ws_multiply(uint64_t a, uint64_t b, uint64_t *out)
{
    return !__builtin_mul_overflow(a, b, out);
}

static inline uint64_t ws_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t ws_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline uint64_t ws_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}
