/* Without io_uring, a disk's queue is only as deep as the number of threads that wait on it. */
#include "contract/host.h"
#include "load/io.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct pool {
    struct ws_io io;
    unsigned thread_limit;
    unsigned thread_count;
    unsigned unreaped;

    pthread_mutex_t lock; /* over the next five */
    pthread_cond_t has_work;
    pthread_cond_t has_result;
    struct ws_io_queue waiting;
    struct ws_io_queue finished;
    bool closing;

    pthread_t threads[];
};

void ws_io_perform(struct ws_io_request *request)
{
    do {
        ssize_t result = request->path ? open(request->path, request->flags, 0)
                                       : pread(request->fd, request->buffer, request->bytes,
                                               (off_t)request->offset);
        request->result = result < 0 ? -errno : (int)result;
    } while (request->result == -EINTR);
}

/* With the lock held. Gives false if nothing waits. */
static bool serve_one(struct pool *pool)
{
    struct ws_io_request *request = ws_io_pop(&pool->waiting);
    if (!request)
        return false;
    pthread_mutex_unlock(&pool->lock);
    ws_io_perform(request);
    pthread_mutex_lock(&pool->lock);
    ws_io_push(&pool->finished, request);
    pthread_cond_signal(&pool->has_result);
    return true;
}

static void *serve(void *context)
{
    struct pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing)
        if (!serve_one(pool))
            pthread_cond_wait(&pool->has_work, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void submit(struct ws_io *io, struct ws_io_queue *requests)
{
    struct pool *pool = (struct pool *)io;
    pthread_mutex_lock(&pool->lock);
    for (struct ws_io_request *request; (request = ws_io_pop(requests)); pool->unreaped++) {
        ws_io_push(&pool->waiting, request);
        pthread_cond_signal(&pool->has_work);
    }
    pthread_mutex_unlock(&pool->lock);
    while (pool->thread_count < pool->thread_limit && pool->thread_count < pool->unreaped) {
        if (pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool))
            pool->thread_limit = pool->thread_count;
        else
            pool->thread_count++;
    }
}

static struct ws_io_request *reap(struct ws_io *io, int timeout_ms)
{
    struct pool *pool = (struct pool *)io;
    pthread_mutex_lock(&pool->lock);
    if (timeout_ms && !pool->finished.first && (pool->thread_count || !serve_one(pool))) {
        uint64_t ns = ws_now_ns() + (uint64_t)timeout_ms * 1000000;
        struct timespec until = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
        pthread_cond_timedwait(&pool->has_result, &pool->lock, &until);
    }
    struct ws_io_request *request = ws_io_pop(&pool->finished);
    pthread_mutex_unlock(&pool->lock);
    pool->unreaped -= request != NULL;
    return request;
}

static void close_pool(struct ws_io *io)
{
    struct pool *pool = (struct pool *)io;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    while (pool->thread_count)
        pthread_join(pool->threads[--pool->thread_count], NULL);
    pthread_cond_destroy(&pool->has_work);
    pthread_cond_destroy(&pool->has_result);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

struct ws_io *ws_io_open_threads(unsigned threads)
{
    struct pool *pool = calloc(1, sizeof *pool + threads * sizeof pool->threads[0]);
    if (!pool)
        return NULL;
    pool->io =
        (struct ws_io){.submit = submit, .reap = reap, .close = close_pool, .uses_pread = true};
    pool->thread_limit = threads;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&pool->has_result, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&pool->has_work, NULL);
    pthread_mutex_init(&pool->lock, NULL);
    return &pool->io;
}
