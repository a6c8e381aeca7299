#include "store/arena.h"

#include "contract/checked.h"
#include "contract/layout.h"
#include "store/account.h"
#include "store/heap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* jemalloc would make each extent larger than the last, even after one of a terabyte. */
#define GROW_LIMIT_BYTES (64 * WS_MIB)

enum {
    GAP_SHARE = 64,
    SEAL_TRIES = 20
};

/* Each is a jemalloc arena of its own, or small columns would land in what a reservation left over.
 */
enum zone {
    EXACT,
    RESERVED,
    ZONE_COUNT
};

struct window {
    uint8_t *start;
    uint64_t bytes;
    uint64_t offset;
    struct window *next;
};

struct ws_arena {
    extent_hooks_t hooks; /* first, so that a hook can find the arena */

    const struct ws_pages *pages;
    unsigned indexes[ZONE_COUNT];
    unsigned created;
    int fd;
    uint64_t file_bytes;
    struct ws_range gap; /* left before the first reservation, for what is allocated after it */
    uint8_t *header;
    struct window *windows;
};

/* Asks first, because passing RLIMIT_FSIZE raises a signal. */
static bool resize(int fd, uint64_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    return ftruncate(fd, (off_t)bytes) == 0;
}

/* Maps an unused part of the file, growing it if need be. */
static uint8_t *add_window(struct ws_arena *arena, uint64_t bytes)
{
    bytes = ws_round_up(bytes, WS_HUGE_PAGE_BYTES);
    bool in_gap = bytes <= arena->gap.bytes;
    uint64_t offset = in_gap ? arena->gap.offset : arena->file_bytes;
    struct window *window = malloc(sizeof *window);
    uint8_t *start = window ? ws_pages_map(bytes, PROT_NONE) : NULL;
    if (!start || (!in_gap && !resize(arena->fd, offset + bytes)) ||
        mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, arena->fd,
             (off_t)offset) == MAP_FAILED) {
        if (start)
            munmap(start, bytes);
        free(window);
        return NULL;
    }
    ws_pages_adopt(arena->pages, start, bytes);
    *window = (struct window){start, bytes, offset, arena->windows};
    arena->windows = window;
    if (in_gap)
        arena->gap = (struct ws_range){offset + bytes, arena->gap.bytes - bytes};
    else
        arena->file_bytes += bytes;
    return start;
}

static const struct window *find_window(const struct ws_arena *arena, const void *address)
{
    const struct window *window = arena->windows;
    while (window && (uintptr_t)address - (uintptr_t)window->start >= window->bytes)
        window = window->next;
    return window;
}

static void *allocate_extent(extent_hooks_t *hooks, void *wanted_address, size_t bytes,
                             size_t alignment, bool *zero, bool *commit, unsigned index)
{
    (void)index;
    if (wanted_address || alignment > WS_HUGE_PAGE_BYTES)
        return NULL;
    *zero = *commit = true;
    return add_window((struct ws_arena *)hooks, bytes);
}

/* Declines for the file, whose pages must outlive the arena. Before 5.3, jemalloc also returns its
 * own metadata this way. */
static bool free_extent(extent_hooks_t *hooks, void *address, size_t bytes, bool committed,
                        unsigned index)
{
    (void)committed, (void)index;
    return find_window((struct ws_arena *)hooks, address) || munmap(address, bytes) != 0;
}

/* The hooks go in after creation, which keeps the arena's own metadata out of the file. There is
 * none to purge, and none to merge: neighbours in memory need not be neighbours in the file. */
static bool add_zone(struct ws_arena *arena)
{
    arena->hooks =
        (extent_hooks_t){.alloc = allocate_extent, .dalloc = free_extent, .split = ws_heap_split};
    extent_hooks_t *hooks = &arena->hooks;
    size_t grow_limit = GROW_LIMIT_BYTES;
    unsigned index;
    if (!ws_heap_create(&index))
        return false;
    arena->indexes[arena->created++] = index;
    ws_heap_control(index, "retain_grow_limit", &grow_limit, sizeof grow_limit);
    return ws_heap_control(index, "extent_hooks", (void *)&hooks, sizeof(extent_hooks_t *));
}

int ws_arena_new(const struct ws_pages *pages, struct ws_arena **out, struct ws_error *err)
{
    struct ws_arena *arena = calloc(1, sizeof *arena);
    if (!arena)
        return ws_fail_memory(err);
    arena->pages = pages;
    arena->fd = memfd_create(WS_MEMFD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (arena->fd >= 0)
        arena->header = add_window(arena, pages->page_bytes);
    int rc = arena->header ? 0 : ws_fail_errno(err, errno, "cannot make the dataset's memory file");
    if (!rc && !add_zone(arena))
        rc = ws_fail_memory(err);
    if (rc)
        ws_arena_free(arena);
    else
        *out = arena;
    return rc;
}

static void unmap(struct ws_arena *arena)
{
    while (arena->created)
        ws_heap_destroy(arena->indexes[--arena->created]);
    while (arena->windows) {
        struct window *window = arena->windows;
        arena->windows = window->next;
        munmap(window->start, window->bytes);
        free(window);
    }
}

void ws_arena_free(struct ws_arena *arena)
{
    if (!arena)
        return;
    unmap(arena);
    if (arena->fd >= 0)
        close(arena->fd);
    free(arena);
}

int ws_arena_fd(const struct ws_arena *arena)
{
    return arena->fd;
}

uint8_t *ws_arena_header(const struct ws_arena *arena)
{
    return arena->header;
}

static int allocate(struct ws_arena *arena, enum zone zone, uint64_t bytes, size_t alignment,
                    uint8_t **address, uint64_t *offset, struct ws_error *err)
{
    uint8_t *start = mallocx(bytes, MALLOCX_ARENA(arena->indexes[zone]) | MALLOCX_TCACHE_NONE |
                                        MALLOCX_ALIGN(alignment));
    const struct window *window = start ? find_window(arena, start) : NULL;
    if (!window)
        return ws_fail(err, WS_NO_MEMORY,
                       "the server could not map %zu more bytes. If `ulimit -v` or `ulimit -f` is "
                       "set, raise it and restart the server.",
                       (size_t)bytes);
    *address = start;
    *offset = window->offset + (uint64_t)(start - window->start);
    return 0;
}

int ws_arena_allocate(struct ws_arena *arena, uint64_t bytes, size_t alignment, uint8_t **address,
                      uint64_t *offset, struct ws_error *err)
{
    return allocate(arena, EXACT, bytes, alignment, address, offset, err);
}

int ws_arena_reserve(struct ws_arena *arena, uint64_t bytes, uint8_t **address, uint64_t *offset,
                     struct ws_error *err)
{
    if (arena->created == RESERVED) {
        uint64_t gap_bytes = ws_round_up(bytes / GAP_SHARE, WS_HUGE_PAGE_BYTES);
        if (!add_zone(arena) || !resize(arena->fd, arena->file_bytes + gap_bytes))
            return ws_fail_memory(err);
        arena->gap = (struct ws_range){arena->file_bytes, gap_bytes};
        arena->file_bytes += gap_bytes;
    }
    return allocate(arena, RESERVED, bytes, WS_HUGE_PAGE_BYTES, address, offset, err);
}

bool ws_arena_punch(struct ws_arena *arena, uint64_t offset, uint64_t bytes)
{
    return !bytes || fallocate(arena->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                               (off_t)bytes) == 0;
}

int ws_arena_open_read_only(const struct ws_arena *arena, int *fd, struct ws_error *err)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", arena->fd);
    int opened = open(path, O_RDONLY | O_CLOEXEC);
    if (opened < 0)
        return ws_fail_errno(err, errno, "cannot reopen the dataset through %s", path);
    *fd = opened;
    return 0;
}

int ws_arena_seal(struct ws_arena *arena, uint64_t size_bytes, int *fd, struct ws_error *err)
{
    unmap(arena);
    if (!resize(arena->fd, size_bytes))
        return ws_fail_errno(err, errno, "cannot cut the dataset's memory file to size");
    /* Each try waits about 150 ms for pages that the kernel has pinned. */
    int seals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    for (int tries = 1; fcntl(arena->fd, F_ADD_SEALS, seals); tries++)
        if (errno != EBUSY || tries == SEAL_TRIES)
            return ws_fail_errno(err, errno, "cannot seal the dataset");
    *fd = arena->fd;
    arena->fd = -1;
    return 0;
}
