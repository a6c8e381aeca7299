#include "daemon/tasks.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>

struct ws_task {
    struct ws_task *next;
    struct ws_tasks *tasks;
    ws_step *work; /* NULL for a call or a post */
    ws_step *done;
    void *context;
    pthread_t thread;
    bool awaited; /* a call, which lies on its caller's stack */
    bool answered;
};

int ws_tasks_init(struct ws_tasks *tasks, struct ws_error *err)
{
    *tasks = (struct ws_tasks){.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                               .mutex = PTHREAD_MUTEX_INITIALIZER,
                               .answered = PTHREAD_COND_INITIALIZER};
    return tasks->wake_fd < 0 ? ws_fail_errno(err, errno, "cannot make an eventfd") : 0;
}

/* With the mutex held. */
static void enqueue(struct ws_tasks *tasks, struct ws_task *task)
{
    *(tasks->last ? &tasks->last->next : &tasks->first) = task;
    tasks->last = task;
    eventfd_write(tasks->wake_fd, 1);
}

static void *run(void *context)
{
    struct ws_task *task = context;
    task->work(task->context);
    pthread_mutex_lock(&task->tasks->mutex);
    enqueue(task->tasks, task);
    pthread_mutex_unlock(&task->tasks->mutex);
    return NULL;
}

int ws_tasks_start(struct ws_tasks *tasks, ws_step *work, ws_step *done, void *context,
                   struct ws_error *err)
{
    struct ws_task *task = malloc(sizeof *task);
    if (!task)
        return ws_fail(err, WS_NO_MEMORY, "the server has no memory left for a request");
    *task = (struct ws_task){.tasks = tasks, .work = work, .done = done, .context = context};
    int cause = pthread_create(&task->thread, NULL, run, task);
    if (cause) {
        free(task);
        return ws_fail_errno(err, cause, "the server cannot start a thread");
    }
    tasks->running++;
    return 0;
}

void ws_tasks_insist(struct ws_tasks *tasks, ws_step *work, ws_step *done, void *context)
{
    struct ws_error ignored;
    if (!ws_tasks_start(tasks, work, done, context, &ignored))
        return;
    work(context);
    if (done)
        done(context);
}

static void finish(struct ws_tasks *tasks, struct ws_task *task)
{
    if (task->work) {
        pthread_join(task->thread, NULL);
        tasks->running--;
    }
    if (task->done)
        task->done(task->context);
    if (!task->awaited) {
        free(task);
        return;
    }
    pthread_mutex_lock(&tasks->mutex);
    task->answered = true;
    pthread_cond_broadcast(&tasks->answered);
    pthread_mutex_unlock(&tasks->mutex);
}

void ws_tasks_dispatch(struct ws_tasks *tasks)
{
    eventfd_t ignored;
    pthread_mutex_lock(&tasks->mutex);
    eventfd_read(tasks->wake_fd, &ignored);
    struct ws_task *task = tasks->first;
    tasks->first = tasks->last = NULL;
    pthread_mutex_unlock(&tasks->mutex);
    while (task) {
        struct ws_task *next = task->next;
        finish(tasks, task);
        task = next;
    }
}

void ws_tasks_call(struct ws_tasks *tasks, ws_step *step, void *context)
{
    struct ws_task call = {.done = step, .context = context, .awaited = true};
    pthread_mutex_lock(&tasks->mutex);
    enqueue(tasks, &call);
    while (!call.answered)
        pthread_cond_wait(&tasks->answered, &tasks->mutex);
    pthread_mutex_unlock(&tasks->mutex);
}

void ws_tasks_post(struct ws_tasks *tasks, ws_step *step, void *context)
{
    struct ws_task *post = malloc(sizeof *post);
    if (!post) {
        ws_tasks_call(tasks, step, context);
        return;
    }
    *post = (struct ws_task){.done = step, .context = context};
    pthread_mutex_lock(&tasks->mutex);
    enqueue(tasks, post);
    pthread_mutex_unlock(&tasks->mutex);
}
