#include "store/pages.h"

#include "contract/checked.h"
#include "contract/layout.h"
#include "store/account.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    COLLAPSE_TRIES = 3,
    ZEROS_BYTES = 64 << 10
};

/* Under any other setting, the advice on a mapping decides the size of its pages. */
static bool shared_pages_start_small(void)
{
    char line[128] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/shmem_enabled", "re");
    if (!file)
        return false;
    bool small =
        fgets(line, sizeof line, file) && (strstr(line, "[never]") || strstr(line, "[deny]"));
    fclose(file);
    return small;
}

void ws_pages_init(struct ws_pages *pages)
{
    const char *choice = getenv("WARMSET_HUGE_PAGES");
    *pages = (struct ws_pages){.page_bytes = (size_t)sysconf(_SC_PAGESIZE)};
    /* Larger base pages come with huge pages of another size. */
    pages->huge = pages->page_bytes == 4096 && !(choice && strcmp(choice, "off") == 0);
    pages->can_collapse = pages->huge;
    pages->may_write = shared_pages_start_small();
    if (syscall(SYS_get_mempolicy, NULL, pages->nodes, 8 * sizeof pages->nodes, NULL,
                MPOL_F_MEMS_ALLOWED) == 0)
        for (size_t i = 0; i < WS_COUNT_OF(pages->nodes); i++)
            pages->node_count += (unsigned)__builtin_popcountl(pages->nodes[i]);
    if (!pages->node_count)
        pages->node_count = 1;
}

uint8_t *ws_pages_map(size_t bytes, int protection)
{
    uint8_t *wide = mmap(NULL, bytes + WS_HUGE_PAGE_BYTES, protection,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t lead = ws_round_up((uintptr_t)wide, WS_HUGE_PAGE_BYTES) - (uintptr_t)wide;
    if (lead)
        munmap(wide, lead);
    munmap(wide + lead + bytes, WS_HUGE_PAGE_BYTES - lead);
    return wide + lead;
}

void ws_pages_adopt(const struct ws_pages *pages, uint8_t *start, size_t bytes)
{
    /* With shmem_enabled=always, a small column would otherwise take 2 MiB. */
    madvise(start, bytes, MADV_NOHUGEPAGE);
    if (pages->node_count > 1)
        syscall(SYS_mbind, start, bytes, MPOL_INTERLEAVE, pages->nodes, 8 * sizeof pages->nodes, 0);
}

void ws_pages_allow_huge(const struct ws_pages *pages, uint8_t *start, size_t bytes)
{
    if (pages->huge && bytes)
        madvise(start, bytes, MADV_HUGEPAGE);
}

static void touch(uint8_t *byte)
{
    *(volatile uint8_t *)byte = 0;
}

/* A collapse needs one small page to start from, and the huge page lands on its node. Interleaving
 * goes by the small page's index in the file, so the first of each would always pick one node. */
static void seed(const struct ws_pages *pages, uint8_t *start, uint64_t file_offset)
{
    uint64_t nodes = pages->node_count;
    uint64_t wanted = file_offset / WS_HUGE_PAGE_BYTES % nodes;
    uint64_t first = file_offset / pages->page_bytes % nodes;
    touch(start + (wanted + nodes - first) % nodes * pages->page_bytes % WS_HUGE_PAGE_BYTES);
}

static bool collapse(struct ws_pages *pages, uint8_t *start, size_t count)
{
    for (int i = 0; i < COLLAPSE_TRIES && pages->can_collapse; i++) {
        if (madvise(start, count * WS_HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0)
            return true;
        if (errno == ENOMEM || errno == EBUSY)
            break;
        if (errno != EAGAIN && errno != EINTR)
            pages->can_collapse = false;
    }
    return false;
}

size_t ws_pages_collapse(struct ws_pages *pages, uint8_t *start, uint64_t file_offset, size_t count)
{
    if (!count || !pages->can_collapse)
        return 0;
    for (size_t i = 0; i < count; i++)
        seed(pages, start + i * WS_HUGE_PAGE_BYTES, file_offset + i * WS_HUGE_PAGE_BYTES);
    if (collapse(pages, start, count))
        return count;
    size_t done = 0;
    while (count > 1 && done < count && collapse(pages, start + done * WS_HUGE_PAGE_BYTES, 1))
        done++;
    return done;
}

/* Writing zeros and then mapping them 16 to a fault costs a quarter less than a fault for each. But
 * writers queue on the file's lock, so one thread at a time takes this way. */
bool ws_pages_write(struct ws_pages *pages, uint8_t *start, size_t bytes, int fd,
                    uint64_t file_offset)
{
    static uint8_t zeros[ZEROS_BYTES];
    if (!pages->may_write || bytes < sizeof zeros || atomic_exchange(&pages->writing, true))
        return false;
    bool written = true;
    for (size_t done = 0; written && done < bytes; done += sizeof zeros) {
        size_t step = ws_min(bytes - done, sizeof zeros);
        written = pwrite(fd, zeros, step, (off_t)(file_offset + done)) == (ssize_t)step;
    }
    pages->writing = false;
    return written && madvise(start, bytes, MADV_POPULATE_READ) == 0;
}

int ws_pages_populate(const struct ws_pages *pages, uint8_t *start, size_t bytes,
                      struct ws_error *err)
{
    if (!bytes || madvise(start, bytes, MADV_POPULATE_WRITE) == 0)
        return 0;
    /* Touching such a page would end the server with SIGBUS. */
    if (errno == ENOMEM || errno == EFAULT)
        return ws_fail_memory(err);
    for (size_t offset = 0; offset < bytes; offset += pages->page_bytes)
        touch(start + offset);
    return 0;
}
