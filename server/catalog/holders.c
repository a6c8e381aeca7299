#include "catalog/holders.h"

#include "contract/layout.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void visit_process(pid_t pid, const char *target,
                          void (*visit)(const struct ws_holder *, void *), void *context)
{
    char link[PATH_MAX], text[PATH_MAX];
    snprintf(link, sizeof link, "/proc/%d/fd", pid);
    DIR *descriptors = opendir(link);
    if (!descriptors)
        return;
    size_t target_bytes = strlen(target);
    for (const struct dirent *item; (item = readdir(descriptors));) {
        /* The name first: stat on any other file could wait on its disk. */
        ssize_t bytes = readlinkat(dirfd(descriptors), item->d_name, text, sizeof text);
        if (bytes != (ssize_t)target_bytes || memcmp(text, target, target_bytes) != 0)
            continue;
        snprintf(link, sizeof link, "/proc/%d/fd/%s", pid, item->d_name);
        struct ws_holder holder = {.pid = pid, .link = link};
        if (stat(link, &holder.file) == 0 && holder.file.st_uid == geteuid())
            visit(&holder, context);
    }
    closedir(descriptors);
}

void ws_holders_visit(const char *path, void (*visit)(const struct ws_holder *, void *),
                      void *context)
{
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s (deleted)", path);
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (const struct dirent *item; (item = readdir(processes));) {
        pid_t pid = (pid_t)strtol(item->d_name, NULL, 10);
        struct stat process;
        if (pid > 0 && fstatat(dirfd(processes), item->d_name, &process, 0) == 0 &&
            (process.st_uid == geteuid() || pid == getpid()))
            visit_process(pid, target, visit, context);
    }
    closedir(processes);
}

void ws_holders_visit_datasets(void (*visit)(const struct ws_holder *, void *), void *context)
{
    ws_holders_visit("/memfd:" WS_MEMFD_NAME, visit, context);
}
