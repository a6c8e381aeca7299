#include "load/io.h"

#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>

struct ring {
    struct ws_io io;
    struct io_uring uring;
    struct ws_io_queue performed; /* what the ring would not take */
};

static void prepare(struct io_uring_sqe *entry, struct ws_io_request *request)
{
    if (request->path)
        io_uring_prep_openat(entry, AT_FDCWD, request->path, request->flags, 0);
    else
        io_uring_prep_read(entry, request->fd, request->buffer, request->bytes, request->offset);
    io_uring_sqe_set_data(entry, request);
}

static void submit(struct ws_io *io, struct ws_io_queue *requests)
{
    struct ring *ring = (struct ring *)io;
    if (!io->uses_pread) {
        for (struct ws_io_request *request = requests->first; request; request = request->next)
            prepare(io_uring_get_sqe(&ring->uring), request);
        for (int taken = io_uring_submit(&ring->uring); taken > 0; taken--)
            ws_io_pop(requests);
    }
    /* Refused entries stay in the ring, so it must never be entered again. */
    for (struct ws_io_request *request; (request = ws_io_pop(requests));) {
        io->uses_pread = true;
        ws_io_perform(request);
        ws_io_push(&ring->performed, request);
    }
}

static struct ws_io_request *reap(struct ws_io *io, int timeout_ms)
{
    struct ring *ring = (struct ring *)io;
    if (ring->performed.first)
        return ws_io_pop(&ring->performed);
    /* Before Linux 5.11 liburing's own timed wait submits an entry. */
    struct pollfd ready = {.fd = ring->uring.ring_fd, .events = POLLIN};
    if (timeout_ms && !io_uring_cq_ready(&ring->uring))
        poll(&ready, 1, timeout_ms);
    struct io_uring_cqe *completion;
    if (!io_uring_cq_ready(&ring->uring) || io_uring_peek_cqe(&ring->uring, &completion))
        return NULL;
    struct ws_io_request *request = io_uring_cqe_get_data(completion);
    request->result = completion->res;
    io_uring_cqe_seen(&ring->uring, completion);
    return request;
}

static void close_ring(struct ws_io *io)
{
    struct ring *ring = (struct ring *)io;
    io_uring_queue_exit(&ring->uring);
    free(ring);
}

/* Linux before 5.6 and gVisor lack these operations, and a filter may refuse only the entering. */
static bool works(struct io_uring *uring)
{
    enum {
        OPERATIONS = 64
    };
    struct io_uring_probe *probe = calloc(1, sizeof *probe + OPERATIONS * sizeof probe->ops[0]);
    bool able = probe && io_uring_register_probe(uring, probe, OPERATIONS) == 0 &&
                io_uring_opcode_supported(probe, IORING_OP_OPENAT) &&
                io_uring_opcode_supported(probe, IORING_OP_READ);
    free(probe);
    if (!able)
        return false;
    struct io_uring_cqe *completion;
    io_uring_prep_nop(io_uring_get_sqe(uring));
    if (io_uring_submit(uring) != 1 || io_uring_wait_cqe(uring, &completion))
        return false;
    io_uring_cqe_seen(uring, completion);
    return true;
}

struct ws_io *ws_io_open_uring(unsigned depth)
{
    struct ring *ring = calloc(1, sizeof *ring);
    if (!ring || io_uring_queue_init(depth, &ring->uring, 0)) {
        free(ring);
        return NULL;
    }
    ring->io = (struct ws_io){.submit = submit, .reap = reap, .close = close_ring};
    if (works(&ring->uring))
        return &ring->io;
    close_ring(&ring->io);
    return NULL;
}
