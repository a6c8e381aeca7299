#include "daemon/upkeep.h"

#include "catalog/journal.h"
#include "contract/host.h"
#include "daemon/log.h"

#include <stdlib.h>

enum {
    /* The kernel sends no word when a lease ends, so leased datasets are looked at now and then:
     * soon if memory waits on it, and otherwise only to know which was used last. */
    DROPPED_CHECK_NS = 250 * 1000 * 1000,
    LEASE_CHECK_NS = 2000 * 1000 * 1000,
    /* Long enough for `rm -r` to finish with the folder. */
    REPAIR_DELAY_NS = 100 * 1000 * 1000,
    REPAIR_TRIES = 20,
    UNWATCHED_CHECK_NS = 1000 * 1000 * 1000
};

struct burial {
    struct ws_ledger *ledger;
    struct ws_entry *entries;
};

static void close_entries(struct ws_ledger *ledger, struct ws_entry *entry)
{
    while (entry) {
        struct ws_entry *next = entry->next;
        uint64_t bytes = entry->bytes;
        ws_entry_close(entry);
        ws_ledger_free(ledger, bytes);
        entry = next;
    }
}

static void bury(void *context)
{
    struct burial *burial = context;
    close_entries(burial->ledger, burial->entries);
    free(burial);
}

static void free_retired(struct ws_server *server)
{
    struct ws_catalog *catalog = &server->catalog;
    if (!catalog->retired)
        return;
    struct burial *burial = malloc(sizeof *burial);
    if (burial) {
        *burial = (struct burial){&catalog->ledger, catalog->retired};
        ws_tasks_insist(&server->tasks, bury, NULL, burial);
    } else {
        close_entries(&catalog->ledger, catalog->retired);
    }
    catalog->retired = NULL;
}

static void write_journal(void *context)
{
    struct ws_server *server = context;
    struct ws_error err;
    int rc = ws_journal_write(server->listener.path, server->journal_text, &err);
    server->left_journal = !rc && *server->journal_text;
    if (rc)
        ws_log("%s. If this server is killed, the next will not know the datasets' names.",
               err.message);
}

static void journal_written(void *context)
{
    struct ws_server *server = context;
    free(server->journal_text);
    server->journal_text = NULL;
    server->journaling = false;
    server->journaled_changes = server->journaling_changes;
    for (struct ws_peer *peer = server->peers; peer; peer = peer->next)
        ws_peer_release(peer, server->journaled_changes);
}

static void keep_journal(struct ws_server *server)
{
    if (server->journaling || server->journaled_changes == server->catalog.changes)
        return;
    server->journaling_changes = server->catalog.changes;
    if (server->listener.lock_fd < 0) { /* the journal is another server's now */
        journal_written(server);
        return;
    }
    server->journaling = true;
    server->journal_text = ws_journal_text(&server->catalog);
    ws_tasks_insist(&server->tasks, write_journal, journal_written, server);
}

static void repair(struct ws_server *server)
{
    struct ws_listener *listener = &server->listener;
    struct ws_error err;
    /* Cleaners of /tmp take old files, and spare only sockets and locks. */
    if (!server->journaling && server->left_journal && !ws_journal_exists(listener->path))
        server->catalog.changes++;
    if (ws_listener_is_intact(listener))
        return;
    if (!server->catalog.entries && !server->peers && !server->request_count) {
        ws_server_leave(server, WS_STOPPING);
    } else if (!ws_listener_repair(listener, &err)) {
        ws_log("the socket or its lock was deleted; made it again");
        server->failed_repairs = 0;
        server->catalog.changes++; /* the journal may have gone with it */
    } else if (listener->lock_fd >= 0 && ++server->failed_repairs < REPAIR_TRIES) {
        server->repair_ns = ws_now_ns() + REPAIR_DELAY_NS;
    } else {
        ws_log("the socket was deleted, and %s. Stopping, to free the memory.", err.message);
        ws_server_leave(server, WS_STOPPING);
    }
}

void ws_upkeep_notice_deletion(struct ws_server *server)
{
    ws_listener_drain_watch(&server->listener);
    if (!server->repair_ns)
        server->repair_ns = ws_now_ns() + REPAIR_DELAY_NS;
}

void ws_upkeep_run(struct ws_server *server)
{
    if (server->repair_ns && ws_now_ns() >= server->repair_ns) {
        server->repair_ns = 0;
        if (server->fate == WS_SERVING)
            repair(server);
    }
    if (!server->repair_ns && server->listener.watch_fd < 0)
        server->repair_ns = ws_now_ns() + UNWATCHED_CHECK_NS;
    ws_catalog_sweep(&server->catalog);
    free_retired(server);
    keep_journal(server);
}

uint64_t ws_upkeep_due_ns(const struct ws_server *server)
{
    uint64_t due_ns = server->repair_ns;
    for (const struct ws_entry *entry = server->catalog.entries; entry; entry = entry->next) {
        uint64_t check_ns =
            entry->used_ns + (entry->name_count ? LEASE_CHECK_NS : DROPPED_CHECK_NS);
        if (entry->leased && (!due_ns || check_ns < due_ns))
            due_ns = check_ns;
    }
    return due_ns;
}
