#include "formats/backlog.h"

#include "contract/checked.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    FIRST_CHUNK_BYTES = 4 << 10,
    MAX_CHUNK_BYTES = 1 << 20,
    OWN_CHUNK_BYTES = 32 << 10
};

struct ws_chunk {
    size_t capacity;
    size_t used;
    size_t users; /* its values, and the backlog while it is being filled */
    uint8_t data[];
};

struct ws_held {
    struct ws_chunk *chunk;
    size_t bytes;
    uint8_t data[];
};

/* The allocator would keep freed pages for seconds, while the column takes as many new ones. */
static void release(struct ws_backlog *backlog, struct ws_chunk *chunk)
{
    if (!chunk || --chunk->users)
        return;
    size_t page = (size_t)getpagesize();
    size_t lead = ws_round_up((uintptr_t)chunk->data, page) - (uintptr_t)chunk->data;
    if (chunk->used >= OWN_CHUNK_BYTES && chunk->used >= lead + page)
        madvise(chunk->data + lead, (chunk->used - lead) / page * page, MADV_DONTNEED);
    backlog->bytes -= chunk->capacity;
    free(chunk);
}

static struct ws_chunk *find_room(struct ws_backlog *backlog, size_t bytes)
{
    struct ws_chunk *last = backlog->chunk;
    bool shared = bytes < OWN_CHUNK_BYTES;
    if (shared && last && last->capacity - last->used >= bytes)
        return last;
    size_t usual = last ? ws_min(2 * last->capacity, MAX_CHUNK_BYTES) : FIRST_CHUNK_BYTES;
    size_t capacity = shared ? ws_max(bytes, usual) : bytes;
    struct ws_chunk *chunk = malloc(sizeof *chunk + capacity);
    if (!chunk)
        return NULL;
    *chunk = (struct ws_chunk){.capacity = capacity, .users = shared};
    backlog->bytes += capacity;
    if (shared) {
        release(backlog, last);
        backlog->chunk = chunk;
    }
    return chunk;
}

static bool cover(struct ws_backlog *backlog, uint64_t next_row, uint64_t row)
{
    if (!backlog->count)
        backlog->first_row = next_row;
    if (row - backlog->first_row < backlog->capacity)
        return true;
    size_t capacity = 2 * (row - next_row) + 16;
    struct ws_held **by_row = (struct ws_held **)calloc(capacity, sizeof(struct ws_held *));
    if (!by_row)
        return false;
    for (size_t i = next_row - backlog->first_row; i < backlog->capacity; i++)
        by_row[backlog->first_row + i - next_row] = backlog->by_row[i];
    free((void *)backlog->by_row);
    backlog->bytes += (capacity - backlog->capacity) * sizeof(struct ws_held *);
    backlog->by_row = by_row;
    backlog->capacity = capacity;
    backlog->first_row = next_row;
    return true;
}

int ws_backlog_add(struct ws_backlog *backlog, uint64_t next_row, uint64_t row, size_t bytes,
                   uint8_t **out, struct ws_error *err)
{
    size_t room = ws_round_up(sizeof(struct ws_held) + bytes, _Alignof(struct ws_held));
    struct ws_chunk *chunk = cover(backlog, next_row, row) ? find_room(backlog, room) : NULL;
    if (!chunk)
        return ws_fail(err, WS_NO_MEMORY, "no memory left to put the members in order");
    struct ws_held *held = (struct ws_held *)(chunk->data + chunk->used);
    *held = (struct ws_held){chunk, bytes};
    chunk->used += room;
    chunk->users++;
    backlog->by_row[row - backlog->first_row] = held;
    backlog->count++;
    *out = held->data;
    return 0;
}

const uint8_t *ws_backlog_get(const struct ws_backlog *backlog, uint64_t row, size_t *bytes)
{
    uint64_t slot = row - backlog->first_row;
    const struct ws_held *held = slot < backlog->capacity ? backlog->by_row[slot] : NULL;
    *bytes = held ? held->bytes : 0;
    return held ? held->data : NULL;
}

void ws_backlog_remove(struct ws_backlog *backlog, uint64_t row)
{
    uint64_t slot = row - backlog->first_row;
    if (slot >= backlog->capacity || !backlog->by_row[slot])
        return;
    release(backlog, backlog->by_row[slot]->chunk);
    backlog->by_row[slot] = NULL;
    backlog->count--;
}

void ws_backlog_clear(struct ws_backlog *backlog)
{
    for (size_t i = 0; backlog->count && i < backlog->capacity; i++)
        ws_backlog_remove(backlog, backlog->first_row + i);
    release(backlog, backlog->chunk);
    free((void *)backlog->by_row);
    *backlog = (struct ws_backlog){0};
}
