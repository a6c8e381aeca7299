#include "load/fed_stream.h"

#include "contract/checked.h"
#include "load/window.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PULL_BYTES = 64 << 10, /* little, so that large values go straight to their column */
    PUNCH_BYTES = 8 << 20,
    MAX_READ_BYTES = 4 << 20
};

struct fed_stream {
    struct ws_buffered_window buffered;
    const struct ws_fed *fed;
    uint64_t offset;
    uint64_t end_offset;
    uint64_t punched_offset; /* or UINT64_MAX if it must be left as it is */
};

/* A file with a name is somebody's data. */
static bool is_memfd(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_nlink == 0 && fcntl(fd, F_GET_SEALS) >= 0;
}

static ssize_t read_range(struct fed_stream *stream, void *out, size_t bytes)
{
    int fd = stream->fed->fd;
    if (stream->offset > stream->punched_offset &&
        stream->offset - stream->punched_offset >= PUNCH_BYTES) {
        bool failed =
            fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)stream->punched_offset,
                      (off_t)(stream->offset - stream->punched_offset));
        stream->punched_offset = failed ? UINT64_MAX : stream->offset;
    }
    return pread(fd, out, ws_min(bytes, stream->end_offset - stream->offset),
                 (off_t)stream->offset);
}

static ssize_t read_pipe(const struct ws_fed *fed, void *out, size_t bytes)
{
    struct pollfd ready[] = {{.fd = fed->fd, .events = POLLIN},
                             {.fd = fed->wake_fd, .events = POLLIN}};
    if (poll(ready, WS_COUNT_OF(ready), -1) < 0)
        return -1;
    if (!ready[1].revents)
        return read(fed->fd, out, bytes);
    errno = ECANCELED;
    return -1;
}

static int produce(struct ws_buffered_window *buffered, void *out, size_t bytes, size_t *got,
                   struct ws_error *err)
{
    struct fed_stream *stream = (struct fed_stream *)buffered;
    const struct ws_fed *fed = stream->fed;
    *got = 0;
    int rc = ws_run_check(fed->run, fed->position, err);
    if (rc)
        return rc;
    ssize_t result;
    bytes = ws_min(bytes, MAX_READ_BYTES);
    do
        result = fed->seekable ? read_range(stream, out, bytes) : read_pipe(fed, out, bytes);
    while (result < 0 && (errno == EINTR || errno == EAGAIN));
    if (result < 0 && errno == ECANCELED)
        return ws_fail(err, WS_CANCELLED, "the load was cancelled");
    if (result < 0)
        return ws_fail_errno(err, errno, "cannot read what the client sent");
    if (!result && fed->seekable && stream->offset < stream->end_offset)
        return ws_fail(err, WS_CHANGED, "it became shorter while it was read");
    *got = (size_t)result;
    stream->offset += *got;
    fed->run->done_bytes += *got;
    return 0;
}

int ws_fed_stream_open(const struct ws_fed *fed, uint64_t offset, uint64_t bytes,
                       struct ws_stream **out, struct ws_error *err)
{
    struct fed_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return ws_fail(err, WS_NO_MEMORY, "no memory left to read a shard");
    ws_buffered_window_init(&stream->buffered, fed->seekable ? bytes : UINT64_MAX,
                            &fed->run->hooks->budget);
    stream->buffered.produce = produce;
    stream->buffered.pull_bytes = PULL_BYTES;
    stream->fed = fed;
    stream->offset = offset;
    stream->end_offset = offset + bytes;
    stream->punched_offset = bytes > PUNCH_BYTES && is_memfd(fed->fd) ? offset : UINT64_MAX;
    *out = &stream->buffered.window.stream;
    return 0;
}

void ws_fed_stream_close(struct ws_stream *stream)
{
    if (stream)
        ws_window_clear((struct ws_window *)stream);
    free(stream);
}
