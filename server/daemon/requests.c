#include "daemon/requests.h"

#include "contract/checked.h"
#include "daemon/log.h"
#include "daemon/restart.h"
#include "daemon/survey.h"
#include "daemon/waiters.h"

#include <string.h>
#include <unistd.h>

enum {
    NAMES_IN_A_MESSAGE = 6
};

int ws_requests_name(const json_t *request, bool required, const char **out, struct ws_error *err)
{
    const json_t *name = json_object_get(request, "name");
    *out = json_string_value(name);
    if (!required && (!name || json_is_null(name)))
        return 0;
    size_t bytes = json_string_length(name);
    if (!*out || !bytes || strlen(*out) != bytes)
        return ws_fail(err, WS_INVALID, "a dataset's name must be text, not empty, with no NUL");
    if (bytes > WS_MAX_DATASET_NAME_BYTES)
        return ws_fail(err, WS_LIMIT, "a dataset's name has at most %d bytes, and this one has %zu",
                       WS_MAX_DATASET_NAME_BYTES, bytes);
    return 0;
}

int ws_requests_find(const struct ws_server *server, const json_t *request, struct ws_name **out,
                     struct ws_error *err)
{
    const char *text;
    int rc = ws_requests_name(request, true, &text, err);
    if (rc)
        return rc;
    *out = ws_catalog_find(&server->catalog, text);
    if (*out)
        return 0;
    if (ws_waiters_will_name(server, text))
        return ws_fail(err, WS_NO_DATASET,
                       "\"%s\" is still loading. warmset ls shows how far it is.", text);
    ws_error_set(err, WS_NO_DATASET, "no dataset is called \"%s\".", text);
    size_t shown = 0;
    for (const struct ws_name *name = server->catalog.names; name && shown < NAMES_IN_A_MESSAGE;
         name = name->next)
        ws_error_append(err, "%s\"%s\"", shown++ ? ", " : " In memory: ", name->text);
    if (shown < server->catalog.name_count)
        ws_error_append(err, " and %zu more", server->catalog.name_count - shown);
    ws_error_append(err, shown ? "." : " None is in memory; load it first.");
    return WS_NO_DATASET;
}

static int find_by_id(const struct ws_server *server, const char *id, struct ws_entry **out,
                      struct ws_error *err)
{
    *out = ws_catalog_find_id(&server->catalog, id);
    if (*out)
        return 0;
    return ws_fail(err, WS_NO_DATASET, "the dataset with id %.64s is no longer in memory", id);
}

static int attach(struct ws_server *server, struct ws_peer *peer, json_t *request,
                  struct ws_error *err)
{
    const char *id = json_string_value(json_object_get(request, "id"));
    struct ws_name *name = NULL;
    struct ws_entry *entry = NULL;
    int rc =
        id ? find_by_id(server, id, &entry, err) : ws_requests_find(server, request, &name, err);
    if (rc)
        return rc;
    if (name)
        entry = name->entry;
    else
        name = ws_catalog_name_of(&server->catalog, entry);
    int fd;
    rc = ws_entry_lease(entry, peer->pid, &fd, err);
    if (rc)
        return rc;
    json_t *dataset = ws_catalog_describe(entry, name, ws_entry_lessees(entry));
    ws_peer_reply(peer, json_pack("{so}", "dataset", dataset), fd);
    return 0;
}

static int drop(struct ws_server *server, struct ws_peer *peer, json_t *request,
                struct ws_error *err)
{
    const char *text;
    int rc = ws_requests_name(request, true, &text, err);
    if (rc)
        return rc;
    bool was_loading = ws_waiters_drop_detached(server, text);
    struct ws_name *name;
    rc = ws_requests_find(server, request, &name, err);
    if (rc && !was_loading)
        return rc;
    ws_log("process %d dropped \"%s\"", peer->pid, text);
    if (!rc)
        ws_catalog_drop(&server->catalog, name);
    ws_server_confirm(server, peer, json_object(), -1);
    return 0;
}

static int pin_or_unpin(struct ws_server *server, struct ws_peer *peer, json_t *request,
                        struct ws_error *err)
{
    struct ws_name *name;
    int rc = ws_requests_find(server, request, &name, err);
    if (rc)
        return rc;
    const char *op = json_string_value(json_object_get(request, "op"));
    ws_catalog_pin(&server->catalog, name, strcmp(op, "pin") == 0);
    ws_server_confirm(server, peer, json_object(), -1);
    return 0;
}

static int stop(struct ws_server *server, struct ws_peer *peer, json_t *request,
                struct ws_error *err)
{
    (void)request;
    (void)err;
    ws_log("process %d stopped the server", peer->pid);
    while (server->catalog.names)
        ws_catalog_drop(&server->catalog, server->catalog.names);
    ws_server_leave(server, WS_STOPPING);
    ws_server_confirm(server, peer, json_pack("{si}", "pid", getpid()), -1);
    return 0;
}

static int restart(struct ws_server *server, struct ws_peer *peer, json_t *request,
                   struct ws_error *err)
{
    (void)err;
    ws_restart_begin(server, peer, request);
    return 0;
}

/* Each either fails or sees to the reply. */
static const struct {
    const char *op;
    int (*answer)(struct ws_server *, struct ws_peer *, json_t *, struct ws_error *);
} handlers[] = {
    {"load", ws_waiters_request}, {"attach", attach}, {"list", ws_survey_list},
    {"info", ws_survey_info},     {"drop", drop},     {"pin", pin_or_unpin},
    {"unpin", pin_or_unpin},      {"stop", stop},     {"restart", restart},
};

static bool is_supply(const char *op)
{
    return strcmp(op, "shard") == 0 || strcmp(op, "skip") == 0 || strcmp(op, "commit") == 0 ||
           strcmp(op, "amend") == 0;
}

static int answer(struct ws_server *server, struct ws_peer *peer, const char *op, json_t *request,
                  struct ws_error *err)
{
    peer->heard = peer->busy = true;
    ws_catalog_sweep(&server->catalog);
    for (size_t i = 0; i < WS_COUNT_OF(handlers); i++)
        if (strcmp(op, handlers[i].op) == 0)
            return handlers[i].answer(server, peer, request, err);
    return ws_fail(err, WS_SERVER,
                   "this server, version %s, does not know the request \"%.64s\". If warmset was "
                   "upgraded, run: warmset restart",
                   WS_VERSION, op);
}

void ws_requests_handle(struct ws_server *server, struct ws_peer *peer, struct ws_message *message)
{
    const char *op = json_string_value(json_object_get(message->body, "op"));
    struct ws_error err;
    if (op && is_supply(op)) {
        ws_waiters_supply(peer, op, message);
    } else if (peer->busy) {
        ws_error_set(&err, WS_INVALID, "a second request came before the reply to the first");
        ws_peer_fail(peer, &err);
        peer->gone = true;
    } else if (answer(server, peer, op ? op : "", message->body, &err)) {
        ws_peer_fail(peer, &err);
    }
}
