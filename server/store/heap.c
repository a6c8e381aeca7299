/* With its default hooks, jemalloc never unmaps the metadata of a destroyed arena, so a server
 * would run out of mappings after some 65,000 loads. */
#include "store/heap.h"

#include "contract/layout.h"
#include "store/pages.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

static _Thread_local bool destroying;

/* Older jemallocs destroy an arena without the lock under which they make or survey them. */
static pthread_mutex_t arenas_lock = PTHREAD_MUTEX_INITIALIZER;

static void *map(extent_hooks_t *hooks, void *wanted_address, size_t bytes, size_t alignment,
                 bool *zero, bool *commit, unsigned index)
{
    (void)hooks, (void)index;
    if (wanted_address || alignment > WS_HUGE_PAGE_BYTES)
        return NULL;
    uint8_t *start = ws_pages_map(bytes, PROT_READ | PROT_WRITE);
    /* Where huge pages are always on, they would fill room that nobody is charged for. */
    if (start)
        madvise(start, bytes, MADV_NOHUGEPAGE);
    *zero = *commit = true;
    return start;
}

static void unmap(extent_hooks_t *hooks, void *address, size_t bytes, bool committed,
                  unsigned index)
{
    (void)hooks, (void)committed, (void)index;
    munmap(address, bytes);
}

/* Declines while the arena lives, which keeps its mappings few and whole. */
static bool unmap_at_end(extent_hooks_t *hooks, void *address, size_t bytes, bool committed,
                         unsigned index)
{
    if (destroying)
        unmap(hooks, address, bytes, committed, index);
    return !destroying;
}

static bool purge(extent_hooks_t *hooks, void *address, size_t bytes, size_t offset, size_t length,
                  unsigned index)
{
    (void)hooks, (void)bytes, (void)index;
    return madvise((uint8_t *)address + offset, length, MADV_DONTNEED) != 0;
}

bool ws_heap_split(extent_hooks_t *hooks, void *address, size_t bytes, size_t first_bytes,
                   size_t second_bytes, bool committed, unsigned index)
{
    (void)hooks, (void)address, (void)bytes, (void)first_bytes, (void)second_bytes;
    (void)committed, (void)index;
    return false;
}

static bool merge(extent_hooks_t *hooks, void *first, size_t first_bytes, void *second,
                  size_t second_bytes, bool committed, unsigned index)
{
    (void)hooks, (void)first, (void)first_bytes, (void)second, (void)second_bytes;
    (void)committed, (void)index;
    return false;
}

bool ws_heap_create(unsigned *index)
{
    static extent_hooks_t anonymous = {.alloc = map,
                                       .dalloc = unmap_at_end,
                                       .destroy = unmap,
                                       .purge_forced = purge,
                                       .split = ws_heap_split,
                                       .merge = merge};
    extent_hooks_t *hooks = &anonymous;
    size_t bytes = sizeof *index;
    pthread_mutex_lock(&arenas_lock);
    int failed = mallctl("arenas.create", index, &bytes, (void *)&hooks, sizeof(extent_hooks_t *));
    pthread_mutex_unlock(&arenas_lock);
    if (failed)
        return false;
    /* Or jemalloc 5.3 purges every free run of 8 MiB at once, and the next shard faults it in. */
    size_t never = SIZE_MAX;
    ws_heap_control(*index, "oversize_threshold", &never, sizeof never);
    return true;
}

void ws_heap_destroy(unsigned index)
{
    destroying = true;
    pthread_mutex_lock(&arenas_lock);
    ws_heap_control(index, "destroy", NULL, 0);
    pthread_mutex_unlock(&arenas_lock);
    destroying = false;
}

bool ws_heap_control(unsigned index, const char *name, void *value, size_t bytes)
{
    char key[64];
    snprintf(key, sizeof key, "arena.%u.%s", index, name);
    return mallctl(key, NULL, NULL, value, bytes) == 0;
}

size_t ws_heap_dirty_bytes(unsigned index)
{
    char key[64];
    snprintf(key, sizeof key, "stats.arenas.%u.pdirty", index);
    uint64_t refresh = 1;
    size_t pages, page_bytes, size = sizeof pages;
    pthread_mutex_lock(&arenas_lock);
    int failed = mallctl("epoch", NULL, NULL, &refresh, sizeof refresh);
    pthread_mutex_unlock(&arenas_lock);
    if (failed || mallctl(key, &pages, &size, NULL, 0) ||
        mallctl("arenas.page", &page_bytes, &size, NULL, 0))
        return SIZE_MAX;
    return pages * page_bytes;
}
