#include "daemon/listener.h"

#include "catalog/holders.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    PAUSE_MS = 5,
    RIVAL_WAIT_MS = 10000,
    REPAIR_PAUSE_MS = 50,
    REPAIR_WAIT_MS = 3000
};

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static const char *lock_path(const struct ws_listener *listener, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s.lock", listener->path);
    return out;
}

/* A check that merely failed is no reason to give up the socket and the data. */
static bool is_at(const struct stat *file, const char *path)
{
    struct stat now;
    if (lstat(path, &now))
        return errno != ENOENT && errno != ENOTDIR;
    return now.st_ino == file->st_ino && now.st_dev == file->st_dev;
}

static bool holds_lock(const struct ws_listener *listener)
{
    char path[PATH_MAX];
    struct stat held;
    return fstat(listener->lock_fd, &held) != 0 || is_at(&held, lock_path(listener, path));
}

static bool holds_socket(const struct ws_listener *listener)
{
    return listener->fd >= 0 && is_at(&listener->bound, listener->path);
}

/* Leaves `*out` at -1 if another process has the lock. */
static int try_lock(const struct ws_listener *listener, int *out, struct ws_error *err)
{
    char path[PATH_MAX];
    int fd = open(lock_path(listener, path), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return ws_fail_errno(err, errno, "cannot open %s", path);
    int rc = 0;
    struct stat file;
    if (fstat(fd, &file) == 0 && file.st_uid != geteuid()) {
        rc = ws_fail(err, WS_DENIED,
                     "%s belongs to user %u. Set WARMSET_SOCKET to a path in a folder of your own.",
                     path, file.st_uid);
    } else if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        *out = fd;
        return 0;
    } else if (errno != EWOULDBLOCK) {
        rc = ws_fail_errno(err, errno, "cannot lock %s", path);
    }
    close(fd);
    return rc;
}

static struct sockaddr_un address_of(const struct ws_listener *listener)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    _Static_assert(sizeof address.sun_path == sizeof listener->path, "a path fills an address");
    memcpy(address.sun_path, listener->path, sizeof address.sun_path);
    return address;
}

static bool rival_listens(const struct ws_listener *listener)
{
    struct sockaddr_un address = address_of(listener);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool listens = fd >= 0 && (connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ||
                               errno == EAGAIN);
    close_fd(&fd);
    return listens;
}

static void note_found(const struct ws_holder *holder, void *found)
{
    (void)holder;
    *(bool *)found = true;
}

/* A server whose lock file was deleted is about to make a new one, and it has the data. */
static void wait_for_repair(const struct ws_listener *listener)
{
    char folder[PATH_MAX], real[PATH_MAX], path[2 * PATH_MAX];
    char *name = strrchr(lock_path(listener, folder), '/');
    *name++ = '\0';
    snprintf(path, sizeof path, "%s/%s", *folder && realpath(folder, real) ? real : folder, name);
    for (int waited_ms = 0; waited_ms < REPAIR_WAIT_MS; waited_ms += REPAIR_PAUSE_MS) {
        bool found = false;
        ws_holders_visit(path, note_found, &found);
        if (!found)
            return;
        poll(NULL, 0, REPAIR_PAUSE_MS);
    }
}

int ws_listener_lock(struct ws_listener *listener, struct ws_error *err)
{
    wait_for_repair(listener);
    for (int waited_ms = 0; waited_ms < RIVAL_WAIT_MS; waited_ms += PAUSE_MS) {
        int rc = try_lock(listener, &listener->lock_fd, err);
        if (rc || listener->lock_fd >= 0 || rival_listens(listener))
            return rc;
        poll(NULL, 0, PAUSE_MS);
    }
    return 0;
}

static int bind_socket(struct ws_listener *listener, struct ws_error *err)
{
    struct stat old;
    if (lstat(listener->path, &old) == 0 && !S_ISSOCK(old.st_mode))
        return ws_fail(err, WS_INVALID, "%s is not a socket. Set WARMSET_SOCKET to another path.",
                       listener->path);
    unlink(listener->path);
    struct sockaddr_un address = address_of(listener);
    close_fd(&listener->fd);
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->fd < 0 || bind(listener->fd, (struct sockaddr *)&address, sizeof address) ||
        chmod(listener->path, 0600) || listen(listener->fd, SOMAXCONN))
        return ws_fail_errno(err, errno, "cannot listen on %s", listener->path);
    return 0;
}

static void watch_folder(struct ws_listener *listener)
{
    char folder[WS_SOCKET_PATH_BYTES];
    memcpy(folder, listener->path, sizeof folder);
    strrchr(folder, '/')[1] = '\0';
    close_fd(&listener->watch_fd);
    listener->watch_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (inotify_add_watch(listener->watch_fd, folder, IN_DELETE | IN_MOVED_FROM | IN_MOVE_SELF) < 0)
        close_fd(&listener->watch_fd);
}

int ws_listener_listen(struct ws_listener *listener, struct ws_error *err)
{
    watch_folder(listener);
    if (listener->fd >= 0 && lstat(listener->path, &listener->bound) == 0)
        return 0;
    int rc = bind_socket(listener, err);
    if (!rc && lstat(listener->path, &listener->bound))
        rc = ws_fail_errno(err, errno, "cannot find %s", listener->path);
    if (rc)
        close_fd(&listener->fd);
    return rc;
}

void ws_listener_drain_watch(const struct ws_listener *listener)
{
    char events[4096];
    while (read(listener->watch_fd, events, sizeof events) > 0)
        continue;
}

bool ws_listener_is_intact(const struct ws_listener *listener)
{
    return holds_lock(listener) && holds_socket(listener);
}

int ws_listener_repair(struct ws_listener *listener, struct ws_error *err)
{
    char checked[WS_SOCKET_PATH_BYTES];
    int rc = ws_socket_path(listener->path, checked, err);
    if (!rc && !holds_lock(listener)) {
        int fd = -1;
        rc = try_lock(listener, &fd, err);
        if (rc)
            return rc;
        close(listener->lock_fd);
        listener->lock_fd = fd;
        if (fd < 0)
            rc = ws_fail(err, WS_SERVER, "another server has taken %s", listener->path);
    }
    if (rc)
        return rc;
    if (!holds_socket(listener))
        close_fd(&listener->fd);
    return ws_listener_listen(listener, err);
}

void ws_listener_hang_up(struct ws_listener *listener)
{
    if (holds_socket(listener))
        unlink(listener->path);
    close_fd(&listener->fd);
}

void ws_listener_close(struct ws_listener *listener)
{
    ws_listener_hang_up(listener);
    close_fd(&listener->lock_fd);
    close_fd(&listener->watch_fd);
}
