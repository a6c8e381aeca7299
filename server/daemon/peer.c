#include "daemon/peer.h"

#include "contract/host.h"
#include "contract/text.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void check_user(struct ws_peer *peer)
{
    struct ucred client;
    socklen_t bytes = sizeof client;
    struct ws_error err;
    if (getsockopt(ws_channel_fd(peer->channel), SOL_SOCKET, SO_PEERCRED, &client, &bytes)) {
        ws_error_set_errno(&err, errno, "the server cannot tell who is connecting");
    } else if (client.uid != geteuid()) {
        ws_error_set(&err, WS_DENIED,
                     "this server belongs to user %u, and you are user %u. Unset WARMSET_SOCKET to "
                     "use a server of your own.",
                     geteuid(), client.uid);
    } else {
        peer->pid = client.pid;
        return;
    }
    ws_peer_fail(peer, &err);
    peer->gone = true;
}

int ws_peer_open(int fd, struct ws_peer **out, struct ws_error *err)
{
    struct ws_peer *peer = malloc(sizeof *peer);
    if (!peer) {
        close(fd);
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a connection");
    }
    *peer = (struct ws_peer){.process_fd = -1, .since_ns = ws_now_ns(), .held.fd = -1};
    int rc = ws_channel_open(fd, &peer->channel, err);
    if (rc) {
        free(peer);
        return rc;
    }
    check_user(peer);
    *out = peer;
    return 0;
}

void ws_peer_close(struct ws_peer *peer)
{
    if (!peer)
        return;
    ws_message_clear(&peer->held);
    ws_channel_close(peer->channel);
    if (peer->process_fd >= 0)
        close(peer->process_fd);
    free(peer);
}

void ws_peer_watch_process(struct ws_peer *peer)
{
    if (peer->process_fd < 0 && peer->pid > 0)
        peer->process_fd = (int)syscall(SYS_pidfd_open, peer->pid, 0);
}

bool ws_peer_has_died(const struct ws_peer *peer)
{
    /* Without a pidfd, a dead process shows only once its parent has waited for it. */
    if (peer->process_fd < 0)
        return peer->pid > 0 && kill(peer->pid, 0) && errno == ESRCH;
    struct pollfd process = {.fd = peer->process_fd, .events = POLLIN};
    return poll(&process, 1, 0) > 0;
}

/* Borrows both. */
static bool send_event(struct ws_peer *peer, const char *event, json_t *body, int fd,
                       struct ws_error *err)
{
    if (peer->gone)
        return true;
    if (body && json_object_set_new(body, "event", json_string(event)) == 0)
        return ws_channel_send(peer->channel, body, fd, err) == 0;
    ws_error_set(err, WS_NO_MEMORY, "the server has no memory left for a reply");
    return false;
}

void ws_peer_fail(struct ws_peer *peer, const struct ws_error *err)
{
    struct ws_error ignored;
    json_t *body =
        json_pack("{si so}", "code", err->code, "message", ws_json_from_bytes(err->message));
    if (!send_event(peer, "error", body, -1, &ignored))
        peer->gone = true;
    json_decref(body);
    peer->busy = false;
}

void ws_peer_send(struct ws_peer *peer, const char *event, json_t *body, int fd)
{
    struct ws_message message = {body, fd};
    struct ws_error err;
    if (!send_event(peer, event, body, fd, &err)) {
        ws_peer_fail(peer, &err);
        peer->gone = true;
    }
    ws_message_clear(&message);
}

void ws_peer_reply(struct ws_peer *peer, json_t *body, int fd)
{
    ws_peer_send(peer, "done", body, fd);
    peer->busy = false;
}

void ws_peer_hold(struct ws_peer *peer, json_t *body, int fd, uint64_t changes)
{
    if (!body) {
        ws_peer_reply(peer, NULL, fd);
        return;
    }
    peer->held = (struct ws_message){body, fd};
    peer->held_changes = changes;
}

void ws_peer_release(struct ws_peer *peer, uint64_t changes)
{
    if (!peer->held.body || changes < peer->held_changes)
        return;
    ws_peer_reply(peer, peer->held.body, peer->held.fd);
    peer->held = (struct ws_message){.fd = -1};
}
