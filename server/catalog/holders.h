/* Which of this user's processes have which files open, as /proc tells. It takes milliseconds and
 * can wait on another process, so the socket loop never asks. */
#pragma once
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

struct ws_holder {
    pid_t pid;
    const char *link; /* /proc/PID/fd/N, valid during the visit */
    struct stat file;
};

/* Visits each descriptor of the deleted file or memfd that had `path`, in this process too. */
void ws_holders_visit(const char *path, void (*visit)(const struct ws_holder *, void *context),
                      void *context);

/* The same for every dataset's memfd. */
void ws_holders_visit_datasets(void (*visit)(const struct ws_holder *, void *context),
                               void *context);
