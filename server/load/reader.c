/* Whatever is refused or comes back short is done again by a plain open and pread, so the fast
 * ways need to be right only when they succeed. */
#include "load/reader.h"

#include "contract/checked.h"
#include "contract/layout.h"
#include "load/io.h"
#include "load/window.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CACHESTAT 451 /* Linux 6.5; the same on every architecture */

enum {
    DIRECT_ALIGNMENT = 4096,
    PATIENCE_MS = 50, /* between looks at whether the load is cancelled */
    OPEN_FLAGS = O_RDONLY | O_CLOEXEC | O_NOCTTY
};

struct file {
    struct ws_io_request open; /* first, as a finished request leads back here */
    char path[PATH_MAX];       /* a copy, as a stalled open outlives the load */
    uint64_t position;
    uint64_t bytes;
    uint64_t next_offset; /* of the first byte that has no block yet */
    uint64_t end_offset;
    unsigned blocks;
    bool opening;
    int fd;
    int plain_fd; /* opened once something has to be done again */
};

struct block {
    struct ws_io_request read; /* first, as above */
    struct file *file;
    uint32_t start; /* the wanted bytes, within the aligned read */
    uint32_t end;
    enum {
        UNSENT,
        SENT,
        DONE
    } state;
};

/* Files and blocks are rings, used in order; the counts only grow. */
struct ws_reader {
    struct ws_window window;
    struct ws_reader_options options;
    struct ws_io *io;
    uint8_t *staging;
    size_t staging_bytes;
    struct file *files;
    uint64_t files_begun, files_ended;
    struct block *blocks;
    uint64_t blocks_begun, blocks_ended;
    struct ws_io_queue batch;
    unsigned batch_count;
    unsigned unreaped;
    bool streaming;   /* whether the first file is the caller's */
    bool block_shown; /* whether the first block is */
    bool direct;
    bool sees_cache;
    uint64_t cached_bytes;
};

static struct file *file_at(const struct ws_reader *reader, uint64_t count)
{
    return &reader->files[count % reader->options.files];
}

static struct block *block_at(const struct ws_reader *reader, uint64_t count)
{
    return &reader->blocks[count % reader->options.depth];
}

static void enqueue(struct ws_reader *reader, struct ws_io_request *request)
{
    ws_io_push(&reader->batch, request);
    reader->batch_count++;
}

static void flush(struct ws_reader *reader)
{
    if (!reader->batch_count)
        return;
    reader->io->submit(reader->io, &reader->batch);
    reader->unreaped += reader->batch_count;
    reader->batch_count = 0;
}

static void send_block(struct ws_reader *reader, struct block *block)
{
    const struct file *file = block->file;
    block->read.fd = file->plain_fd >= 0 && !reader->direct ? file->plain_fd : file->fd;
    block->read.result = 0;
    block->state = block->read.fd < 0 ? DONE : SENT;
    if (block->state == SENT)
        enqueue(reader, &block->read);
}

/* Files that were just downloaded are still in RAM. A direct read would wait for them to be
 * written out, and then fetch them again from a disk that is many times slower. */
static void use_cache_if_warm(struct ws_reader *reader, const struct file *file)
{
    uint64_t range[2] = {file->end_offset - file->bytes, file->bytes};
    uint64_t pages[5]; /* cached, and four other counts */
    if (syscall(CACHESTAT, file->fd, range, pages, 0))
        reader->sees_cache = false;
    else if (pages[0] * (uint64_t)getpagesize() >= file->bytes - file->bytes / 8 &&
             fcntl(file->fd, F_SETFL, 0) == 0)
        reader->cached_bytes += file->bytes;
}

static void opened(struct ws_reader *reader, struct file *file)
{
    if (file->open.result == -EINVAL && file->open.flags & O_DIRECT) {
        reader->direct = false;
        file->open.flags = OPEN_FLAGS;
        enqueue(reader, &file->open);
        return;
    }
    file->opening = false;
    file->fd = file->open.result < 0 ? -1 : file->open.result;
    if (file->fd >= 0 && reader->sees_cache)
        use_cache_if_warm(reader, file);
    for (uint64_t i = reader->blocks_ended; i < reader->blocks_begun; i++)
        if (block_at(reader, i)->file == file)
            send_block(reader, block_at(reader, i));
}

static bool reap(struct ws_reader *reader, int timeout_ms)
{
    struct ws_io_request *request = reader->io->reap(reader->io, timeout_ms);
    if (!request)
        return false;
    reader->unreaped--;
    if (request->path)
        opened(reader, (struct file *)request);
    else
        ((struct block *)request)->state = DONE;
    return true;
}

static bool begin_file(struct ws_reader *reader)
{
    unsigned queued = (unsigned)(reader->files_begun - reader->files_ended);
    struct file *file = file_at(reader, reader->files_begun);
    struct ws_extent extent;
    if (queued == reader->options.files ||
        !reader->options.claim(reader->options.context, queued, &file->position, &extent))
        return false;
    reader->files_begun++;
    snprintf(file->path, sizeof file->path, "%s", extent.path);
    file->bytes = extent.bytes;
    file->next_offset = extent.offset;
    file->end_offset = extent.offset + extent.bytes;
    file->blocks = 0;
    file->fd = file->plain_fd = -1;
    file->opening = extent.bytes != 0;
    file->open = (struct ws_io_request){.path = file->path,
                                        .flags = OPEN_FLAGS | (reader->direct ? O_DIRECT : 0)};
    if (file->opening)
        enqueue(reader, &file->open);
    return true;
}

static void begin_block(struct ws_reader *reader, struct file *file)
{
    struct block *block = block_at(reader, reader->blocks_begun++);
    block->file = file;
    block->start = (uint32_t)(file->next_offset % DIRECT_ALIGNMENT);
    block->read.offset = file->next_offset - block->start;
    block->end =
        (uint32_t)ws_min(reader->options.block_bytes, file->end_offset - block->read.offset);
    block->read.bytes = (uint32_t)ws_round_up(block->end, DIRECT_ALIGNMENT);
    block->state = UNSENT;
    file->next_offset = block->read.offset + block->end;
    file->blocks++;
    if (!file->opening)
        send_block(reader, block);
}

static void read_ahead(struct ws_reader *reader)
{
    while (reader->blocks_begun - reader->blocks_ended < reader->options.depth) {
        struct file *last = file_at(reader, reader->files_begun - 1);
        if (reader->files_begun > reader->files_ended && last->next_offset < last->end_offset)
            begin_block(reader, last);
        else if (!begin_file(reader))
            break;
    }
    while (reap(reader, 0))
        continue;
    /* One system call starts several requests, while most of the queue is still out. */
    if (reader->batch_count >= reader->options.depth / 4)
        flush(reader);
}

static int wait_for(struct ws_reader *reader, const struct block *block, struct ws_error *err)
{
    for (;;) {
        int rc = ws_run_check(reader->options.run, block->file->position, err);
        if (rc || block->state == DONE)
            return rc;
        flush(reader);
        if (reap(reader, PATIENCE_MS))
            while (reap(reader, 0))
                continue;
    }
}

static int read_again(struct ws_reader *reader, struct block *block, struct ws_error *err)
{
    struct file *file = block->file;
    if (block->read.result == -EINVAL || block->read.result == -EOPNOTSUPP)
        reader->direct = false;
    if (file->plain_fd < 0) {
        struct ws_io_request open = {.path = file->path, .flags = OPEN_FLAGS};
        ws_io_perform(&open);
        if (open.result < 0)
            return ws_fail_open(err, -open.result);
        file->plain_fd = open.result;
    }
    reader->options.run->used_page_cache = true;
    for (uint32_t done = block->read.result > 0 ? (uint32_t)block->read.result : 0;
         done < block->end;) {
        struct ws_io_request read = {.fd = file->plain_fd,
                                     .buffer = block->read.buffer + done,
                                     .bytes = block->end - done,
                                     .offset = block->read.offset + done};
        ws_io_perform(&read);
        if (read.result < 0)
            return ws_fail_errno(err, -read.result, "cannot read at offset %" PRIu64, read.offset);
        if (read.result == 0)
            return ws_fail(err, WS_CHANGED,
                           "it changed while it was read, and now ends at offset %" PRIu64
                           ". Load it again once it is written.",
                           read.offset);
        done += (uint32_t)read.result;
    }
    return 0;
}

static void end_block(struct ws_reader *reader)
{
    struct block *block = block_at(reader, reader->blocks_ended++);
    block->file->blocks--;
    reader->options.run->done_bytes += block->end - block->start;
    reader->block_shown = false;
}

static int pull(struct ws_window *window, const uint8_t **data, size_t *bytes, struct ws_error *err)
{
    struct ws_reader *reader = (struct ws_reader *)window;
    if (reader->block_shown)
        end_block(reader);
    read_ahead(reader);
    *bytes = 0;
    if (!file_at(reader, reader->files_ended)->blocks)
        return 0;
    struct block *block = block_at(reader, reader->blocks_ended);
    int rc = wait_for(reader, block, err);
    if (!rc && block->read.result < (int)block->end)
        rc = read_again(reader, block, err);
    if (rc)
        return rc;
    reader->block_shown = true;
    *data = block->read.buffer + block->start;
    *bytes = block->end - block->start;
    return 0;
}

static void close_file(const struct file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    if (file->plain_fd >= 0)
        close(file->plain_fd);
}

/* Gives false if the load stopped first. */
static bool end_file(struct ws_reader *reader)
{
    struct file *file = file_at(reader, reader->files_ended);
    struct ws_error ignored;
    reader->options.run->done_bytes += file->end_offset - file->next_offset;
    file->next_offset = file->end_offset;
    while (file->blocks) {
        if (wait_for(reader, block_at(reader, reader->blocks_ended), &ignored))
            return false;
        end_block(reader);
    }
    close_file(file);
    reader->files_ended++;
    return true;
}

static void leave_stream(struct ws_reader *reader)
{
    if (reader->streaming)
        ws_window_clear(&reader->window);
    reader->streaming = false;
}

struct ws_stream *ws_reader_next(struct ws_reader *reader, uint64_t *position)
{
    bool was_streaming = reader->streaming;
    leave_stream(reader);
    if (was_streaming && !end_file(reader))
        return NULL;
    read_ahead(reader);
    const struct file *file = file_at(reader, reader->files_ended);
    const struct ws_run *run = reader->options.run;
    if (reader->files_begun == reader->files_ended || ws_run_stopped(run, file->position))
        return NULL;
    ws_window_init(&reader->window, pull, file->bytes, &run->hooks->budget);
    reader->streaming = true;
    *position = file->position;
    return &reader->window.stream;
}

static bool drain(struct ws_reader *reader, int timeout_ms)
{
    while (reader->io && reader->unreaped && reap(reader, timeout_ms))
        continue;
    return !reader->unreaped;
}

static void *destroy(void *context)
{
    struct ws_reader *reader = context;
    while (!drain(reader, 1000))
        continue;
    for (uint64_t i = reader->files_ended; i < reader->files_begun; i++)
        close_file(file_at(reader, i));
    if (reader->io)
        reader->io->close(reader->io);
    if (reader->staging)
        munmap(reader->staging, reader->staging_bytes);
    free(reader->files);
    free(reader->blocks);
    free(reader);
    return NULL;
}

void ws_reader_close(struct ws_reader *reader)
{
    if (!reader)
        return;
    leave_stream(reader);
    if (reader->io && reader->io->uses_pread)
        reader->options.run->used_pread = true;
    if (!reader->direct)
        reader->options.run->used_page_cache = true;
    reader->options.run->cached_bytes += reader->cached_bytes;
    pthread_t thread;
    if (drain(reader, PATIENCE_MS) || pthread_create(&thread, NULL, destroy, reader))
        destroy(reader);
    else
        pthread_detach(thread);
}

static int open_io(struct ws_reader *reader, struct ws_error *err)
{
    const char *choice = getenv("WARMSET_IO");
    bool pread = choice && strcmp(choice, "pread") == 0;
    if (choice && *choice && !pread && strcmp(choice, "uring") != 0)
        return ws_fail(err, WS_INVALID,
                       "the server was started with WARMSET_IO=%.32s. It must be uring or pread: "
                       "WARMSET_IO=uring warmset restart",
                       choice);
    if (!pread)
        reader->io = ws_io_open_uring(reader->options.depth + reader->options.files);
    if (!reader->io)
        reader->io = ws_io_open_threads(reader->options.pread_threads);
    return reader->io ? 0 : ws_fail(err, WS_NO_MEMORY, "no memory left for a reader");
}

/* A direct read into a huge page pins one page and gives the disk one segment. */
static int map_staging(struct ws_reader *reader, struct ws_error *err)
{
    const struct ws_reader_options *options = &reader->options;
    uint64_t bytes = (uint64_t)options->depth * options->block_bytes;
    uint64_t alignment = options->huge_pages ? WS_HUGE_PAGE_BYTES : DIRECT_ALIGNMENT;
    reader->staging_bytes = bytes + alignment;
    void *map = mmap(NULL, reader->staging_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a reader's buffers");
    reader->staging = map;
    uint8_t *start = reader->staging + (-(uintptr_t)map & (alignment - 1));
    madvise(start, bytes, options->huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    for (unsigned i = 0; i < options->depth; i++)
        reader->blocks[i].read.buffer = start + (size_t)i * options->block_bytes;
    return 0;
}

int ws_reader_open(const struct ws_reader_options *options, struct ws_reader **out,
                   struct ws_error *err)
{
    struct ws_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a reader");
    reader->options = *options;
    reader->direct = reader->sees_cache = true;
    reader->files = calloc(options->files, sizeof *reader->files);
    reader->blocks = calloc(options->depth, sizeof *reader->blocks);
    int rc = reader->files && reader->blocks
                 ? map_staging(reader, err)
                 : ws_fail(err, WS_NO_MEMORY, "no memory left for a reader");
    if (!rc)
        rc = open_io(reader, err);
    if (rc)
        ws_reader_close(reader);
    else
        *out = reader;
    return rc;
}
