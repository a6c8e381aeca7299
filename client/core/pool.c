#include "core/pool.h"

#include "contract/checked.h"
#include "contract/layout.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Lies just before the buffer. */
struct header {
    _Alignas(WS_BUFFER_ALIGNMENT) struct ws_pool *pool;
    struct header *next_idle;
    size_t capacity;
    void *mapping; /* NULL if it came from aligned_alloc */
    size_t mapping_bytes;
};

struct ws_pool { /* all under `lock` */
    struct header *idle;
    size_t idle_count;
    size_t keep;
    size_t users; /* the owner, and each buffer that is out */
};

/* One lock for all pools, so that fork can hold it and a child never inherits it half taken. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_pools(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_pools(void)
{
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
    pthread_atfork(lock_pools, unlock_pools, unlock_pools);
}

static struct header *allocate(size_t capacity)
{
    if (capacity > SIZE_MAX / 2)
        return NULL;
    size_t bytes = ws_round_up(sizeof(struct header) + capacity, WS_BUFFER_ALIGNMENT);
    if (bytes < WS_HUGE_PAGE_BYTES) {
        struct header *header = aligned_alloc(WS_BUFFER_ALIGNMENT, bytes);
        if (header)
            *header = (struct header){.capacity = capacity};
        return header;
    }
    size_t mapping_bytes = bytes + WS_HUGE_PAGE_BYTES;
    uint8_t *mapping =
        mmap(NULL, mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    struct header *header = (void *)(mapping + -(uintptr_t)mapping % WS_HUGE_PAGE_BYTES);
    madvise(header, bytes, MADV_HUGEPAGE);
    *header =
        (struct header){.capacity = capacity, .mapping = mapping, .mapping_bytes = mapping_bytes};
    return header;
}

static void deallocate(struct header *header)
{
    if (header->mapping)
        munmap(header->mapping, header->mapping_bytes);
    else
        free(header);
}

static void leave(struct ws_pool *pool)
{
    lock_pools();
    bool last = --pool->users == 0;
    unlock_pools();
    if (last)
        free(pool);
}

struct ws_pool *ws_pool_new(size_t keep)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    struct ws_pool *pool = malloc(sizeof *pool);
    if (pool)
        *pool = (struct ws_pool){.keep = keep, .users = 1};
    return pool;
}

void ws_pool_free(struct ws_pool *pool)
{
    if (!pool)
        return;
    lock_pools();
    struct header *idle = pool->idle;
    pool->idle = NULL;
    pool->keep = 0;
    unlock_pools();
    while (idle) {
        struct header *next = idle->next_idle;
        deallocate(idle);
        idle = next;
    }
    leave(pool);
}

void *ws_buffer_take(struct ws_pool *pool, size_t bytes)
{
    lock_pools();
    pool->users++;
    struct header *header = pool->idle; /* the newest, which is the likeliest to be in cache */
    if (header) {
        pool->idle = header->next_idle;
        pool->idle_count--;
    }
    unlock_pools();
    if (header && header->capacity < bytes) {
        deallocate(header);
        header = NULL;
        bytes += ws_min(bytes / 8, SIZE_MAX - bytes); /* sizes vary, so leave room */
    }
    if (!header)
        header = allocate(bytes);
    if (!header) {
        leave(pool);
        return NULL;
    }
    header->pool = pool;
    return header + 1;
}

void ws_buffer_release(void *buffer)
{
    if (!buffer)
        return;
    struct header *header = (struct header *)buffer - 1;
    struct ws_pool *pool = header->pool;
    lock_pools();
    bool kept = pool->idle_count < pool->keep;
    if (kept) {
        header->next_idle = pool->idle;
        pool->idle = header;
        pool->idle_count++;
        pool->users--; /* never the last: `keep` is 0 once the owner has left */
    }
    unlock_pools();
    if (!kept) {
        deallocate(header);
        leave(pool);
    }
}
