#include "store/crew.h"

#include "contract/checked.h"
#include "store/account.h"

#include <stdlib.h>

/* Enough to fill the memory bus. More would only queue on the memfd's own lock. */
enum {
    MAX_THREADS = 32
};

struct ws_crew {
    unsigned size;
    atomic_bool failed;      /* set once `failure` is written */
    struct ws_error failure; /* written once, under `lock` */

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t work;
    pthread_cond_t quiet;
    struct ws_chore *first; /* chores with slices to start */
    struct ws_chore *last;
    uint64_t open_chores;
    bool stopping;
    unsigned asleep;
    unsigned thread_count;
    pthread_t threads[MAX_THREADS];
};

int ws_crew_new(unsigned threads, struct ws_crew **out, struct ws_error *err)
{
    struct ws_crew *crew = calloc(1, sizeof *crew);
    if (!crew)
        return ws_fail_memory(err);
    crew->size = (unsigned)ws_min(ws_max(threads, 1), MAX_THREADS);
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->work, NULL);
    pthread_cond_init(&crew->quiet, NULL);
    *out = crew;
    return 0;
}

unsigned ws_crew_size(const struct ws_crew *crew)
{
    return crew->size;
}

void ws_crew_fail(struct ws_crew *crew, const struct ws_error *err)
{
    pthread_mutex_lock(&crew->lock);
    if (!crew->failed) {
        crew->failure = *err;
        crew->failed = true;
    }
    pthread_mutex_unlock(&crew->lock);
}

int ws_crew_check(struct ws_crew *crew, struct ws_error *err)
{
    if (!crew->failed)
        return 0;
    *err = crew->failure;
    return ws_error_code(err);
}

/* Called with the lock, which it lets go of meanwhile. */
static void run_slice(struct ws_crew *crew)
{
    struct ws_chore *chore = crew->first;
    uint64_t slice = chore->started++;
    if (chore->started == chore->slices)
        crew->first = chore->next;
    bool skip = crew->stopping || crew->failed;
    pthread_mutex_unlock(&crew->lock);
    struct ws_error err;
    if (!skip && chore->run(chore, slice, &err))
        ws_crew_fail(crew, &err);
    pthread_mutex_lock(&crew->lock);
    if (++chore->ended < chore->slices)
        return;
    pthread_mutex_unlock(&crew->lock);
    chore->end(chore);
    pthread_mutex_lock(&crew->lock);
    if (--crew->open_chores == 0)
        pthread_cond_broadcast(&crew->quiet);
}

static void *work(void *context)
{
    struct ws_crew *crew = context;
    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping) {
        if (crew->first) {
            run_slice(crew);
        } else {
            crew->asleep++;
            pthread_cond_wait(&crew->work, &crew->lock);
            crew->asleep--;
        }
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

/* A thread that cannot be started is no failure: whoever waits does the work. */
static void wake(struct ws_crew *crew, uint64_t helpers)
{
    for (unsigned i = 0; i < ws_min(helpers, crew->size) && !crew->stopping; i++) {
        if (i < crew->asleep)
            pthread_cond_signal(&crew->work);
        else if (crew->thread_count < crew->size &&
                 pthread_create(&crew->threads[crew->thread_count], NULL, work, crew) == 0)
            crew->thread_count++;
    }
}

void ws_crew_add(struct ws_crew *crew, struct ws_chore *chore, uint64_t helpers)
{
    chore->started = chore->ended = 0;
    chore->next = NULL;
    pthread_mutex_lock(&crew->lock);
    if (crew->first)
        crew->last->next = chore;
    else
        crew->first = chore;
    crew->last = chore;
    crew->open_chores++;
    wake(crew, helpers);
    pthread_mutex_unlock(&crew->lock);
}

int ws_crew_help(struct ws_crew *crew, struct ws_error *err)
{
    pthread_mutex_lock(&crew->lock);
    while (crew->first)
        run_slice(crew);
    pthread_mutex_unlock(&crew->lock);
    return ws_crew_check(crew, err);
}

static void finish_chores(struct ws_crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    while (crew->open_chores) {
        if (crew->first)
            run_slice(crew);
        else
            pthread_cond_wait(&crew->quiet, &crew->lock);
    }
    pthread_mutex_unlock(&crew->lock);
}

int ws_crew_wait(struct ws_crew *crew, struct ws_error *err)
{
    finish_chores(crew);
    return ws_crew_check(crew, err);
}

void ws_crew_free(struct ws_crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->work);
    pthread_mutex_unlock(&crew->lock);
    for (unsigned i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    finish_chores(crew);
    pthread_cond_destroy(&crew->quiet);
    pthread_cond_destroy(&crew->work);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}
