#include "core/order.h"

#include "contract/checked.h"
#include "contract/error.h"
#include "contract/host.h"
#include "core/hash.h"

#include <inttypes.h>

enum {
    BLOCK = 512
};

static uint32_t round_function(uint32_t half, uint32_t key, unsigned bits)
{
    uint32_t x = (half ^ key) * WS_ORDER_MULTIPLIER_1;
    x = (x ^ (x >> 15)) * WS_ORDER_MULTIPLIER_2;
    return x >> (32 - bits);
}

static void rounds_plain(const struct ws_feistel *feistel, uint32_t *low, uint32_t *high,
                         size_t count)
{
    for (unsigned round = 0; round < WS_ORDER_ROUNDS; round += 2) {
        for (size_t i = 0; i < count; i++) {
            high[i] ^= round_function(low[i], feistel->keys[round], feistel->high_bits);
            low[i] ^= round_function(high[i], feistel->keys[round + 1], feistel->low_bits);
        }
    }
}

void ws_permutation_init(struct ws_permutation *permutation, uint64_t rows, uint64_t key, bool avx2)
{
    key = ws_hash(key, rows);
    permutation->rows = rows;
    permutation->rounds = avx2 ? ws_order_rounds_avx2 : rounds_plain;
    if (rows <= WS_ORDER_TABLE_ROWS) {
        for (uint64_t i = 0; i < rows; i++) {
            uint64_t other = ws_hash(key, i) % (i + 1); /* biased by less than 2^-52 */
            permutation->table[i] = other < i ? permutation->table[other] : 0;
            permutation->table[other] = (uint16_t)i;
        }
        return;
    }
    unsigned bits = 64 - (unsigned)__builtin_clzll(rows - 1);
    permutation->feistel.low_bits = bits / 2;
    permutation->feistel.high_bits = bits - bits / 2;
    for (unsigned round = 0; round < WS_ORDER_ROUNDS; round++)
        permutation->feistel.keys[round] = (uint32_t)(ws_hash(key, round) >> 32);
}

int64_t ws_permutation_at(const struct ws_permutation *permutation, uint64_t position)
{
    if (permutation->rows <= WS_ORDER_TABLE_ROWS)
        return permutation->table[position];
    unsigned low_bits = permutation->feistel.low_bits;
    uint32_t low = (uint32_t)(position & (((uint64_t)1 << low_bits) - 1));
    uint32_t high = (uint32_t)(position >> low_bits);
    uint64_t row;
    do {
        rounds_plain(&permutation->feistel, &low, &high, 1);
        row = (uint64_t)high << low_bits | low;
    } while (row >= permutation->rows);
    return (int64_t)row;
}

/* Walks all positions together, keeping only those still too large, so no branch is unpredictable.
 */
static void fill_block(const struct ws_permutation *permutation, uint64_t position, size_t count,
                       int64_t *out)
{
    uint32_t low[BLOCK], high[BLOCK], slot[BLOCK];
    const unsigned low_bits = permutation->feistel.low_bits;
    const uint64_t rows = permutation->rows;
    for (size_t i = 0; i < count || i % WS_ORDER_LANES; i++) {
        low[i] = (uint32_t)((position + i) & (((uint64_t)1 << low_bits) - 1));
        high[i] = (uint32_t)((position + i) >> low_bits);
        slot[i] = (uint32_t)i;
    }
    while (count) {
        permutation->rounds(&permutation->feistel, low, high, count);
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t row = (uint64_t)high[i] << low_bits | low[i];
            out[slot[i]] = (int64_t)row;
            low[kept] = low[i];
            high[kept] = high[i];
            slot[kept] = slot[i];
            kept += row >= rows;
        }
        count = kept;
    }
}

void ws_permutation_fill(const struct ws_permutation *permutation, uint64_t position, size_t count,
                         int64_t *out)
{
    if (permutation->rows <= WS_ORDER_TABLE_ROWS) {
        for (size_t i = 0; i < count; i++)
            out[i] = permutation->table[position + i];
        return;
    }
    for (size_t done = 0; done < count; done += BLOCK)
        fill_block(permutation, position + done, ws_min(BLOCK, count - done), out + done);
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
