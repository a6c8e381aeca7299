#include "store/scratch.h"

#include "contract/checked.h"
#include "contract/layout.h"

#include <jemalloc/jemalloc.h>
#include <string.h>
#include <sys/mman.h>

#define MIN_BYTES 64

/* High, because a process has only about 65,000 mappings. */
#define MAX_HEAP_BYTES (8 * WS_MIB)
#define MIN_MAPPED_BYTES (64 * WS_MIB)

/* jemalloc would keep freed pages for ten seconds, while their bytes also lie in the memfd. */
#define MAX_IDLE_BYTES ((int64_t)(48 * WS_MIB))

static bool is_mapped(const struct ws_scratch *scratch)
{
    return scratch->capacity > MAX_HEAP_BYTES;
}

static int heap_flags(const struct ws_memory *memory)
{
    return MALLOCX_ARENA(memory->heap) | MALLOCX_TCACHE_NONE;
}

static void note_freed(struct ws_memory *memory, size_t bytes)
{
    if (atomic_fetch_add(&memory->idle_heap_bytes, (int64_t)bytes) > MAX_IDLE_BYTES &&
        atomic_exchange(&memory->idle_heap_bytes, 0) > MAX_IDLE_BYTES)
        ws_jemalloc_control(memory->heap, "purge", NULL, NULL, 0);
}

/* Not every new byte reuses a freed one, so some are left counted and a purge comes in the end. */
static void note_reused(struct ws_memory *memory, size_t bytes)
{
    int64_t idle = memory->idle_heap_bytes;
    if (idle > 0)
        memory->idle_heap_bytes -= (int64_t)ws_min(bytes - bytes / 8, (uint64_t)idle);
}

static void free_data(struct ws_memory *memory, const struct ws_scratch *scratch)
{
    if (is_mapped(scratch)) {
        munmap(scratch->data, scratch->capacity);
    } else if (scratch->data) {
        dallocx(scratch->data, heap_flags(memory));
        note_freed(memory, scratch->room);
    }
}

static uint8_t *allocate(struct ws_memory *memory, size_t capacity)
{
    if (capacity <= MAX_HEAP_BYTES)
        return mallocx(capacity, heap_flags(memory));
    uint8_t *data = ws_pages_map(capacity, PROT_READ | PROT_WRITE);
    if (data)
        ws_pages_allow_huge(&memory->pages, data, capacity);
    return data;
}

static bool move_to(struct ws_memory *memory, struct ws_scratch *scratch, size_t capacity)
{
    uint8_t *data = allocate(memory, capacity);
    if (!data)
        return false;
    if (!is_mapped(scratch)) {
        if (scratch->used)
            memcpy(data, scratch->data, scratch->used);
        if (capacity <= MAX_HEAP_BYTES)
            note_reused(memory, scratch->room);
        free_data(memory, scratch);
    } else if (mremap(scratch->data, scratch->capacity, capacity, MREMAP_MAYMOVE | MREMAP_FIXED,
                      data) == MAP_FAILED) {
        /* The kernel may already have unmapped `data`, and another thread been given it. */
        return false;
    }
    scratch->data = data;
    scratch->capacity = capacity;
    return true;
}

static size_t capacity_for(const struct ws_scratch *scratch, size_t room)
{
    if (room <= MAX_HEAP_BYTES)
        return nallocx(ws_min(ws_max(room, 4 * scratch->capacity), MAX_HEAP_BYTES), 0);
    return ws_max(2 * room, MIN_MAPPED_BYTES);
}

/* A little more than is needed, so that growing is rare but little is charged in vain. */
static size_t room_for(const struct ws_scratch *scratch, size_t needed)
{
    if (needed > MAX_HEAP_BYTES || is_mapped(scratch))
        return ws_round_up(needed, WS_HUGE_PAGE_BYTES);
    size_t spare = ws_max(ws_min(scratch->used, 4 * WS_KIB), scratch->used / 16);
    return ws_min(ws_max(needed + spare, MIN_BYTES), MAX_HEAP_BYTES);
}

int ws_scratch_grow(struct ws_memory *memory, struct ws_scratch *scratch, size_t bytes,
                    struct ws_error *err)
{
    if (scratch->data && scratch->room - scratch->used >= bytes)
        return 0;
    size_t room = room_for(scratch, scratch->used + bytes);
    size_t added = room - scratch->room;
    int rc = ws_account_charge(&memory->account, added, err);
    if (rc)
        return rc;
    if (room > scratch->capacity && !move_to(memory, scratch, capacity_for(scratch, room))) {
        ws_account_credit(&memory->account, added);
        return ws_fail_memory(err);
    }
    if (!is_mapped(scratch))
        note_reused(memory, added);
    scratch->room = room;
    return 0;
}

int ws_scratch_append(struct ws_memory *memory, struct ws_scratch *scratch, const void *data,
                      size_t bytes, struct ws_error *err)
{
    if (!bytes)
        return 0;
    int rc = ws_scratch_grow(memory, scratch, bytes, err);
    if (rc)
        return rc;
    memcpy(scratch->data + scratch->used, data, bytes);
    scratch->used += bytes;
    return 0;
}

void ws_scratch_trim(struct ws_memory *memory, struct ws_scratch *scratch)
{
    if (!scratch->used) {
        ws_scratch_free(memory, scratch);
        return;
    }
    size_t room = scratch->used;
    if (is_mapped(scratch)) {
        room = ws_round_up(room, memory->pages.page_bytes);
        madvise(scratch->data + room, scratch->room - room, MADV_DONTNEED);
    } else {
        uint8_t *data = rallocx(scratch->data, room, heap_flags(memory));
        if (!data)
            return;
        note_freed(memory, data == scratch->data ? scratch->room - room : scratch->room);
        scratch->data = data;
        scratch->capacity = room;
    }
    ws_account_credit(&memory->account, scratch->room - room);
    scratch->room = room;
}

size_t ws_scratch_release(struct ws_memory *memory, const struct ws_scratch *scratch, size_t offset,
                          size_t bytes)
{
    size_t page_bytes = memory->pages.page_bytes;
    size_t first = ws_round_up(offset, page_bytes);
    size_t end = (offset + bytes) / page_bytes * page_bytes;
    if (!is_mapped(scratch) || first >= end ||
        madvise(scratch->data + first, end - first, MADV_DONTNEED))
        return 0;
    ws_account_credit(&memory->account, end - first);
    return end - first;
}

void ws_scratch_free(struct ws_memory *memory, struct ws_scratch *scratch)
{
    free_data(memory, scratch);
    if (scratch->room)
        ws_account_credit(&memory->account, scratch->room);
    *scratch = (struct ws_scratch){0};
}
