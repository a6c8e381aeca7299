/* The socket, and the lock that makes this process its only server.
 *
 * The server holds `flock` on PATH.lock for life and never deletes that file. Only the holder
 * unlinks and binds the socket. */
#pragma once
#include "contract/socket_path.h"

#include <stdbool.h>
#include <sys/stat.h>

struct ws_listener {
    char path[WS_SOCKET_PATH_BYTES];
    int lock_fd;
    int fd;
    int watch_fd; /* readable when something in the folder is deleted; -1 without inotify */
    struct stat bound;
};

/* Leaves `lock_fd` at -1 if another server has the socket. It waits for one that is starting or
 * ending, so on return that server listens, unless it is stuck. */
WS_MUST_CHECK int ws_listener_lock(struct ws_listener *listener, struct ws_error *err);

/* With the lock held. Keeps a socket inherited from the program that this one replaced. */
WS_MUST_CHECK int ws_listener_listen(struct ws_listener *listener, struct ws_error *err);

void ws_listener_drain_watch(const struct ws_listener *listener);

/* Whether the lock and the socket are still where clients look for them. */
bool ws_listener_is_intact(const struct ws_listener *listener);

/* Makes the folder, lock and socket again. If another server has taken them, it fails and leaves
 * `lock_fd` at -1. */
WS_MUST_CHECK int ws_listener_repair(struct ws_listener *listener, struct ws_error *err);

/* Removes the socket and keeps the lock. */
void ws_listener_hang_up(struct ws_listener *listener);
void ws_listener_close(struct ws_listener *listener);
