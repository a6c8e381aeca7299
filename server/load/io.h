/* Opens and reads that run while their owner works: on an io_uring, or on threads that call pread.
 * Each worker has its own, so workers share no ring and no lock. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct ws_io_request {
    const char *path; /* to open with `flags`, or NULL to read from `fd` */
    int flags;
    int fd;
    uint8_t *buffer;
    uint32_t bytes;
    uint64_t offset;
    int result; /* a descriptor or a count, or minus errno */
    struct ws_io_request *next;
};

struct ws_io_queue {
    struct ws_io_request *first;
    struct ws_io_request *last;
};

static inline void ws_io_push(struct ws_io_queue *queue, struct ws_io_request *request)
{
    request->next = 0;
    *(queue->first ? &queue->last->next : &queue->first) = request;
    queue->last = request;
}

static inline struct ws_io_request *ws_io_pop(struct ws_io_queue *queue)
{
    struct ws_io_request *request = queue->first;
    if (request)
        queue->first = request->next;
    return request;
}

struct ws_io {
    /* Starts and empties `requests`, each of which is borrowed until it is reaped. */
    void (*submit)(struct ws_io *io, struct ws_io_queue *requests);

    /* Gives a finished request, or NULL if none finishes in time. */
    struct ws_io_request *(*reap)(struct ws_io *io, int timeout_ms);

    /* Only once every request is reaped. */
    void (*close)(struct ws_io *io);
    bool uses_pread;
};

/* Gives NULL where the kernel lacks or refuses io_uring. At most `depth` requests may be out. */
struct ws_io *ws_io_open_uring(unsigned depth);

/* Gives NULL if memory runs out. */
struct ws_io *ws_io_open_threads(unsigned threads);

/* Does the request on this thread. */
void ws_io_perform(struct ws_io_request *request);
