/* One connected client. Only the socket loop touches it, and nothing here waits. */
#pragma once
#include "contract/message.h"

#include <sys/types.h>

struct ws_peer {
    struct ws_peer *next;
    struct ws_channel *channel;
    pid_t pid;
    int process_fd;             /* a pidfd, or -1 */
    uint64_t since_ns;          /* when it connected */
    bool heard;                 /* it has made a request */
    bool busy;                  /* it is owed a reply */
    bool gone;                  /* to be closed at the end of this turn */
    bool in_task;               /* a task refers to it, so it cannot be freed yet */
    struct ws_request *request; /* its load request, or NULL */
    struct ws_message held;     /* a reply that waits for the journal... */
    uint64_t held_changes;      /* ...to hold this many changes */
};

/* Takes `fd`, also on failure. Another user is told so, and is `gone` at once. */
WS_MUST_CHECK int ws_peer_open(int fd, struct ws_peer **out, struct ws_error *err);
void ws_peer_close(struct ws_peer *peer);

/* A forked child can keep the socket open long after the process that made the request died. */
void ws_peer_watch_process(struct ws_peer *peer);
bool ws_peer_has_died(const struct ws_peer *peer);

/* These take `body` and `fd` (or -1). A NULL body means that memory ran out, and the client is
 * told so. A client that cannot be written to is `gone`. */
void ws_peer_send(struct ws_peer *peer, const char *event, json_t *body, int fd);
void ws_peer_reply(struct ws_peer *peer, json_t *body, int fd);
void ws_peer_fail(struct ws_peer *peer, const struct ws_error *err);

/* Keeps the reply back until ws_peer_release is told of `changes`. */
void ws_peer_hold(struct ws_peer *peer, json_t *body, int fd, uint64_t changes);
void ws_peer_release(struct ws_peer *peer, uint64_t changes);
