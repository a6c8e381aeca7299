/* The state of the server, all owned by the socket loop, and the loop itself. */
#pragma once
#include "catalog/catalog.h"
#include "daemon/listener.h"
#include "daemon/peer.h"
#include "daemon/tasks.h"

#include <limits.h>

enum {
    WS_MAX_CONNECTIONS = 2048
};

enum ws_fate {
    WS_SERVING,
    WS_STOPPING,
    WS_RESTARTING
};

struct ws_server {
    struct ws_listener listener;
    struct ws_catalog catalog;
    struct ws_tasks tasks;
    int signal_fd;
    bool detached;
    char program[PATH_MAX]; /* what a restart runs */

    struct ws_peer *peers; /* newest first */
    size_t peer_count;
    size_t peer_limit;
    struct ws_load *loads; /* running, and not cancelled */
    size_t request_count;

    uint64_t journaled_changes; /* how many of the catalog's changes the journal has */
    uint64_t journaling_changes;
    char *journal_text;
    bool journaling;
    bool left_journal; /* the last write made a file; the writer's while `journaling` */

    unsigned failed_repairs; /* of the socket, in a row */
    enum ws_fate fate;
    json_t *environment; /* settings for the restarted program */

    /* When each is next due, or 0. */
    uint64_t leave_ns;
    uint64_t progress_ns;
    uint64_t repair_ns;
    uint64_t accept_ns;
};

/* With the lock held: adopts what the last server left, and listens. */
WS_MUST_CHECK int ws_server_open(struct ws_server *server, struct ws_error *err);

/* Serves until `fate` has changed and the last replies are out. It may then be run again. */
void ws_server_run(struct ws_server *server);

/* Gives up all loads and makes ws_server_run return soon. */
void ws_server_leave(struct ws_server *server, enum ws_fate fate);

/* Lets go of the socket, then the memory, then the clients. No task may be running. */
void ws_server_close(struct ws_server *server);

/* As ws_peer_reply, but not before the journal has every change so far. What a client was told
 * then also holds after the server is killed. */
void ws_server_confirm(struct ws_server *server, struct ws_peer *peer, json_t *body, int fd);
