#include "contract/examine.h"

#include "contract/checked.h"
#include "contract/host.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    FILES_PER_THREAD = 64
};

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static void take_status(struct ws_file *file, const struct stat *status)
{
    file->bytes = (uint64_t)status->st_size;
    file->modified_ns = nanoseconds(status->st_mtim);
    file->changed_ns = nanoseconds(status->st_ctim);
}

static int take_regular(struct ws_file *file, const struct stat *status, struct ws_error *err)
{
    if (S_ISDIR(status->st_mode))
        return ws_fail(err, WS_INVALID, "%s is a folder, but a file is needed here.", file->path);
    if (!S_ISREG(status->st_mode))
        return ws_fail(err, WS_INVALID,
                       "%s is a %s, not a regular file. Save its data to a file, or leave it out.",
                       file->path, S_ISFIFO(status->st_mode) ? "pipe" : "device or socket");
    take_status(file, status);
    return 0;
}

int ws_files_push(struct ws_files *files, struct ws_file file, struct ws_error *err)
{
    if (files->count >= WS_MAX_FILES)
        return ws_fail(err, WS_LIMIT, "%s: past the limit of %d files. Pack them into shards.",
                       file.path, WS_MAX_FILES);
    if (files->count == files->capacity) {
        size_t capacity = ws_max(16, 2 * files->capacity);
        struct ws_file *items = reallocarray(files->items, capacity, sizeof *items);
        if (items) {
            files->items = items;
            files->capacity = capacity;
        }
    }
    file.path = files->count < files->capacity ? strdup(file.path) : NULL;
    if (!file.path)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for the list of files");
    files->items[files->count++] = file;
    return 0;
}

int ws_files_append(struct ws_files *files, const char *path, const struct stat *status,
                    size_t root_bytes, struct ws_error *err)
{
    struct ws_file file = {.path = (char *)path, .root_bytes = root_bytes, .bytes = WS_UNEXAMINED};
    int rc = status ? take_regular(&file, status, err) : 0;
    return rc ? rc : ws_files_push(files, file, err);
}

int ws_fail_stat(const char *path, struct ws_error *err)
{
    int cause = errno;
    struct stat link;
    if ((cause == ENOENT || cause == ELOOP) && lstat(path, &link) == 0 && S_ISLNK(link.st_mode))
        return ws_fail(err, WS_NOT_FOUND, "%s is a link that leads nowhere. Mend or remove it.",
                       path);
    return ws_fail_errno(err, cause, "%s", path);
}

int ws_files_add(struct ws_files *files, const char *path, struct ws_error *err)
{
    struct stat status;
    return stat(path, &status) ? ws_fail_stat(path, err)
                               : ws_files_append(files, path, &status, 0, err);
}

struct round {
    struct ws_files *files;
    const atomic_bool *stop;
    atomic_size_t next;
};

static void *try_files(void *context)
{
    struct round *round = context;
    for (size_t i; !*round->stop && (i = round->next++) < round->files->count;) {
        struct ws_file *file = &round->files->items[i];
        struct stat status;
        if (file->bytes == WS_UNEXAMINED && stat(file->path, &status) == 0 &&
            S_ISREG(status.st_mode))
            take_status(file, &status);
    }
    return NULL;
}

void ws_files_try(struct ws_files *files, size_t first, const atomic_bool *stop)
{
    size_t waiting = 0;
    for (size_t i = first; i < files->count; i++)
        waiting += files->items[i].bytes == WS_UNEXAMINED;
    ws_host_together((unsigned)ws_min(waiting / FILES_PER_THREAD + 1, WS_WAITING_THREADS),
                     try_files, &(struct round){files, stop, first});
}

int ws_files_check_stop(const atomic_bool *stop, struct ws_error *err)
{
    return *stop ? ws_fail(err, WS_CANCELLED, "the search for files was given up") : 0;
}

int ws_files_examine(struct ws_files *files, size_t first, const atomic_bool *stop,
                     struct ws_error *err)
{
    ws_files_try(files, first, stop);
    int rc = ws_files_check_stop(stop, err);
    for (size_t i = first; !rc && i < files->count; i++) {
        struct ws_file *file = &files->items[i];
        struct stat status;
        if (file->bytes == WS_UNEXAMINED)
            rc = stat(file->path, &status) ? ws_fail_stat(file->path, err)
                                           : take_regular(file, &status, err);
    }
    return rc;
}

int ws_file_check_unchanged(const struct ws_file *file, struct ws_error *err)
{
    struct stat status;
    bool gone = stat(file->path, &status) != 0;
    if (gone && errno != ENOENT && errno != ENOTDIR)
        return ws_fail_errno(err, errno, "%s", file->path);
    if (gone || (uint64_t)status.st_size != file->bytes ||
        nanoseconds(status.st_mtim) != file->modified_ns ||
        nanoseconds(status.st_ctim) != file->changed_ns)
        return ws_fail(err, WS_CHANGED,
                       "%s %s during the load. Load again once nothing is writing to it.",
                       file->path, gone ? "was removed" : "changed");
    return 0;
}
