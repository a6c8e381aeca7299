#include "daemon/server.h"

#include "catalog/journal.h"
#include "contract/checked.h"
#include "contract/host.h"
#include "contract/text.h"
#include "daemon/log.h"
#include "daemon/requests.h"
#include "daemon/restart.h"
#include "daemon/upkeep.h"
#include "daemon/waiters.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MESSAGES_IN_A_TURN = 16,
    ACCEPTS_IN_A_TURN = 64,
    ACCEPT_PAUSE_NS = 50 * 1000 * 1000,
    SILENCE_NS = 1000 * 1000 * 1000, /* a client this quiet is not about to ask */
    LEAVE_NS = 2000 * 1000 * 1000,
    LEAVE_CHECK_NS = 50 * 1000 * 1000
};

enum slot {
    TASKS,
    SIGNALS,
    WATCH,
    LISTENER,
    FIRST_PEER
};

static int open_signals(struct ws_server *server, struct ws_error *err)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGUSR2);
    sigprocmask(SIG_SETMASK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    server->signal_fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return server->signal_fd < 0 ? ws_fail_errno(err, errno, "cannot make a signalfd") : 0;
}

/* A waiting client takes up to three descriptors, and datasets and loads need the rest. */
static size_t raise_descriptor_limit(void)
{
    struct rlimit limit = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return ws_min(WS_MAX_CONNECTIONS, limit.rlim_cur / 4);
}

int ws_server_open(struct ws_server *server, struct ws_error *err)
{
    server->peer_limit = raise_descriptor_limit();
    int rc = open_signals(server, err);
    if (!rc)
        rc = ws_tasks_init(&server->tasks, err);
    if (rc)
        return rc;
    ws_journal_adopt(&server->catalog, server->listener.path);
    ws_ledger_measure(&server->catalog.ledger);
    rc = ws_listener_listen(&server->listener, err);
    if (rc)
        return rc;
    struct ws_balance balance = ws_ledger_balance(&server->catalog.ledger);
    char budget[WS_SIZE_TEXT_BYTES], used[WS_SIZE_TEXT_BYTES];
    ws_log("warmsetd %s (process %d) listens on %s with a budget of %s; adopted %s", WS_VERSION,
           getpid(), server->listener.path, ws_format_size(balance.budget_bytes, budget),
           ws_format_size(balance.used_bytes, used));
    return ws_log_open(server->detached ? server->listener.path : NULL, err);
}

void ws_server_confirm(struct ws_server *server, struct ws_peer *peer, json_t *body, int fd)
{
    ws_peer_hold(peer, body, fd, server->catalog.changes);
    ws_peer_release(peer, server->journaled_changes);
}

void ws_server_leave(struct ws_server *server, enum ws_fate fate)
{
    if (server->fate == WS_STOPPING)
        return;
    server->fate = fate;
    server->leave_ns = ws_now_ns() + LEAVE_NS;
    if (fate == WS_STOPPING)
        ws_listener_hang_up(&server->listener);
    ws_waiters_abandon(server);
}

static void read_signal(struct ws_server *server)
{
    struct signalfd_siginfo info;
    if (read(server->signal_fd, &info, sizeof info) != sizeof info)
        return;
    ws_log("got signal %u from process %u", info.ssi_signo, info.ssi_pid);
    if (info.ssi_signo == SIGUSR2)
        ws_restart_begin(server, NULL, NULL);
    else
        ws_server_leave(server, WS_STOPPING);
}

static bool is_silent(const struct ws_peer *peer, uint64_t now_ns)
{
    return !peer->busy && now_ns - peer->since_ns > SILENCE_NS;
}

/* At the limit, the longest silent client gives way. Without one, the newcomer is refused. */
static void admit(struct ws_server *server, struct ws_peer *newcomer)
{
    newcomer->next = server->peers;
    server->peers = newcomer;
    if (++server->peer_count <= server->peer_limit || newcomer->gone)
        return;
    struct ws_peer *loser = newcomer;
    for (struct ws_peer *peer = newcomer->next; peer; peer = peer->next)
        if (!peer->gone && is_silent(peer, newcomer->since_ns))
            loser = peer;
    struct ws_error err;
    ws_error_set(&err, WS_LIMIT,
                 "the server has %zu connections, which is its limit. Try again when some loads "
                 "have finished.",
                 server->peer_limit);
    ws_peer_fail(loser, &err);
    loser->gone = true;
}

static void accept_peers(struct ws_server *server)
{
    for (int i = 0; i < ACCEPTS_IN_A_TURN; i++) {
        int fd = accept4(server->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            /* Out of descriptors, the socket stays readable. */
            if (errno != EAGAIN)
                server->accept_ns = ws_now_ns() + ACCEPT_PAUSE_NS;
            return;
        }
        struct ws_peer *peer;
        struct ws_error err;
        if (ws_peer_open(fd, &peer, &err))
            ws_log("%s", err.message);
        else
            admit(server, peer);
    }
}

/* A client that asks without reading is not heard until it has caught up. */
static bool is_behind(const struct ws_peer *peer)
{
    return !peer->request && ws_channel_queued_bytes(peer->channel);
}

static void serve_peer(struct ws_server *server, struct ws_peer *peer)
{
    struct ws_error err;
    if (ws_channel_flush(peer->channel, &err))
        peer->gone = true;
    for (int i = 0; i < MESSAGES_IN_A_TURN && !peer->gone && !is_behind(peer); i++) {
        struct ws_message message = {.fd = -1};
        if (ws_channel_receive(peer->channel, &message, &err)) {
            ws_peer_fail(peer, &err);
            peer->gone = true;
        }
        if (!message.body)
            return;
        ws_requests_handle(server, peer, &message);
        ws_message_clear(&message);
    }
}

/* Giving up one client's load writes to others, which may then be gone too. */
static void reap_peers(struct ws_server *server)
{
    for (struct ws_peer **link = &server->peers; *link;) {
        struct ws_peer *peer = *link;
        if (peer->gone && peer->request) {
            ws_waiters_leave(peer);
            link = &server->peers;
        } else if (peer->gone && !peer->in_task) {
            *link = peer->next;
            server->peer_count--;
            ws_peer_close(peer);
        } else {
            link = &peer->next;
        }
    }
}

static int timeout_ms(const struct ws_server *server)
{
    uint64_t now_ns = ws_now_ns(), soonest_ns = UINT64_MAX;
    const uint64_t due_ns[] = {ws_upkeep_due_ns(server), server->progress_ns, server->accept_ns,
                               server->fate == WS_SERVING ? 0 : now_ns + LEAVE_CHECK_NS};
    for (size_t i = 0; i < WS_COUNT_OF(due_ns); i++)
        if (due_ns[i])
            soonest_ns = ws_min(soonest_ns, ws_max(due_ns[i], now_ns));
    return soonest_ns == UINT64_MAX ? -1 : (int)((soonest_ns - now_ns + 999999) / 1000000);
}

static void take_turn(struct ws_server *server)
{
    static struct pollfd slots[FIRST_PEER + WS_MAX_CONNECTIONS];
    static struct ws_peer *peers[FIRST_PEER + WS_MAX_CONNECTIONS];
    if (server->accept_ns <= ws_now_ns())
        server->accept_ns = 0;
    bool accepting = server->fate == WS_SERVING && !server->accept_ns;
    slots[TASKS] = (struct pollfd){server->tasks.wake_fd, POLLIN, 0};
    slots[SIGNALS] = (struct pollfd){server->signal_fd, POLLIN, 0};
    slots[WATCH] = (struct pollfd){server->listener.watch_fd, POLLIN, 0};
    slots[LISTENER] = (struct pollfd){accepting ? server->listener.fd : -1, POLLIN, 0};
    size_t count = FIRST_PEER;
    for (struct ws_peer *peer = server->peers; peer && count < WS_COUNT_OF(slots);
         peer = peer->next) {
        if (peer->gone)
            continue;
        short events = (short)((is_behind(peer) ? 0 : POLLIN) |
                               (ws_channel_queued_bytes(peer->channel) ? POLLOUT : 0));
        peers[count] = peer;
        slots[count++] = (struct pollfd){ws_channel_fd(peer->channel), events, 0};
    }
    if (poll(slots, count, timeout_ms(server)) < 0)
        return;

    if (slots[TASKS].revents)
        ws_tasks_dispatch(&server->tasks);
    if (slots[SIGNALS].revents)
        read_signal(server);
    if (slots[WATCH].revents)
        ws_upkeep_notice_deletion(server);
    for (size_t i = count; i-- > FIRST_PEER;)
        if (slots[i].revents)
            serve_peer(server, peers[i]);
    if (slots[LISTENER].revents && server->fate == WS_SERVING) {
        reap_peers(server); /* those who have left make room */
        accept_peers(server);
    }
    ws_waiters_report(server);
    reap_peers(server);
    ws_upkeep_run(server);
}

static bool is_finished(const struct ws_server *server)
{
    uint64_t now_ns = ws_now_ns();
    if (server->fate == WS_SERVING || now_ns >= server->leave_ns)
        return server->fate != WS_SERVING;
    for (const struct ws_peer *peer = server->peers; peer; peer = peer->next)
        if (ws_channel_queued_bytes(peer->channel) || (!peer->heard && !is_silent(peer, now_ns)))
            return false;
    return !server->tasks.running;
}

void ws_server_run(struct ws_server *server)
{
    server->fate = WS_SERVING;
    server->repair_ns = ws_now_ns(); /* nothing watched the folder until now */
    reap_peers(server);
    ws_upkeep_run(server);
    while (!is_finished(server))
        take_turn(server);
}

void ws_server_close(struct ws_server *server)
{
    ws_listener_close(&server->listener);
    ws_catalog_clear(&server->catalog);
    while (server->peers) {
        struct ws_peer *peer = server->peers;
        server->peers = peer->next;
        ws_peer_close(peer);
    }
    json_decref(server->environment);
}
