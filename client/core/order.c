#include "core/order.h"

#include "contract/checked.h"
#include "contract/error.h"
#include "contract/host.h"
#include "core/hash.h"

#include <inttypes.h>

static uint32_t hash_digit(uint32_t digit, uint32_t key)
{
    uint32_t x = (digit ^ key) * WS_ORDER_MULTIPLIER_1;
    return (x ^ (x >> 15)) * WS_ORDER_MULTIPLIER_2;
}

/* The definition. Only the upper bits of a hash are used, since they are the well mixed ones. */
static uint64_t rounds(const struct ws_feistel *feistel, uint64_t position)
{
    const uint32_t radix = feistel->high_radix;
    uint32_t low = (uint32_t)(position & (((uint64_t)1 << feistel->low_bits) - 1));
    uint32_t high = (uint32_t)(position >> feistel->low_bits);
    for (unsigned round = 0; round < WS_ORDER_ROUNDS; round += 2) {
        high += (uint32_t)((uint64_t)hash_digit(low, feistel->keys[round]) * radix >> 32);
        high = (uint32_t)ws_min(high, high - radix); /* modulo the radix, with no branch */
        low ^= hash_digit(high, feistel->keys[round + 1]) >> (32 - feistel->low_bits);
    }
    return (uint64_t)high << feistel->low_bits | low;
}

void ws_permutation_init(struct ws_permutation *permutation, uint64_t rows, uint64_t key, bool avx2)
{
    key = ws_hash(key, rows);
    permutation->rows = rows;
    permutation->vector_rounds = avx2 ? ws_order_rounds_avx2 : NULL;
    if (rows <= WS_ORDER_TABLE_ROWS) {
        for (uint64_t i = 0; i < rows; i++) {
            uint64_t other = ws_hash(key, i) % (i + 1); /* biased by less than 2^-52 */
            permutation->table[i] = other < i ? permutation->table[other] : 0;
            permutation->table[other] = (uint16_t)i;
        }
        return;
    }
    unsigned bits = 64 - (unsigned)__builtin_clzll(rows - 1);
    permutation->feistel.low_bits = bits - bits / 2;
    permutation->feistel.high_radix = (uint32_t)((rows - 1) >> (bits - bits / 2)) + 1;
    for (unsigned round = 0; round < WS_ORDER_ROUNDS; round++)
        permutation->feistel.keys[round] = (uint32_t)(ws_hash(key, round) >> 32);
}

int64_t ws_permutation_at(const struct ws_permutation *permutation, uint64_t position)
{
    if (permutation->rows <= WS_ORDER_TABLE_ROWS)
        return permutation->table[position];
    do
        position = rounds(&permutation->feistel, position);
    while (position >= permutation->rows);
    return (int64_t)position;
}

void ws_permutation_fill(const struct ws_permutation *permutation, uint64_t position, size_t count,
                         int64_t *out)
{
    const uint64_t rows = permutation->rows;
    size_t done = 0;
    if (rows > WS_ORDER_TABLE_ROWS && permutation->vector_rounds) {
        done = count - count % WS_ORDER_LANES;
        permutation->vector_rounds(&permutation->feistel, position, done, out);
    }
    for (size_t i = 0; i < done; i++)
        if ((uint64_t)out[i] >= rows)
            out[i] = ws_permutation_at(permutation, (uint64_t)out[i]);
    for (size_t i = done; i < count; i++)
        out[i] = ws_permutation_at(permutation, position + i);
}

int ws_order(uint64_t rows, uint64_t seed, uint64_t epoch, uint64_t position, size_t count,
             int64_t *out, struct ws_error *err)
{
    if (rows > INT64_MAX || position > rows || count > rows - position)
        return ws_fail(err, WS_INVALID,
                       "%zu positions from %" PRIu64 " do not lie within an epoch of %" PRIu64
                       " rows",
                       count, position, rows);
    struct ws_permutation permutation;
    ws_permutation_init(&permutation, rows, ws_epoch_key(WS_DOMAIN_ORDER, seed, epoch),
                        ws_host_has_avx2());
    ws_permutation_fill(&permutation, position, count, out);
    return 0;
}
