/* Work that may wait, moved off the socket loop, and the way back onto it.
 *
 * Each task has a thread of its own, so that one stuck on a dead disk holds up no other. */
#pragma once
#include "contract/error.h"

#include <pthread.h>

typedef void ws_step(void *context);

struct ws_tasks {
    int wake_fd;           /* readable when ws_tasks_dispatch has something to do */
    size_t running;        /* only the loop touches it */
    pthread_mutex_t mutex; /* for the queue */
    pthread_cond_t answered;
    struct ws_task *first;
    struct ws_task *last;
};

WS_MUST_CHECK int ws_tasks_init(struct ws_tasks *tasks, struct ws_error *err);

/* ---- On the loop ---- */

/* Runs `work` on a new thread, and then `done` (or NULL) on the loop. */
WS_MUST_CHECK int ws_tasks_start(struct ws_tasks *tasks, ws_step *work, ws_step *done,
                                 void *context, struct ws_error *err);

/* For work that must not be left undone: without a thread to be had, it all runs right here. */
void ws_tasks_insist(struct ws_tasks *tasks, ws_step *work, ws_step *done, void *context);

void ws_tasks_dispatch(struct ws_tasks *tasks);

/* ---- On any other thread. Steps run on the loop in the order in which they were sent. ---- */

/* Returns once `step` has run. */
void ws_tasks_call(struct ws_tasks *tasks, ws_step *step, void *context);

/* Returns at once, unless memory has run out. */
void ws_tasks_post(struct ws_tasks *tasks, ws_step *step, void *context);
