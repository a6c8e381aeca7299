#include "daemon/survey.h"

#include "catalog/holders.h"
#include "contract/text.h"
#include "daemon/requests.h"
#include "daemon/waiters.h"

#include <stdlib.h>
#include <unistd.h>

struct sighting {
    ino_t inode;
    pid_t pid;
};

struct survey {
    struct ws_server *server;
    struct ws_peer *peer;
    json_t *info_request; /* NULL for a list */
    bool any_leased;
    struct sighting *sightings; /* in the order of /proc, so by process */
    size_t count;
    size_t capacity;
};

static void note(const struct ws_holder *holder, void *context)
{
    struct survey *survey = context;
    if (holder->pid == getpid())
        return;
    if (survey->count == survey->capacity) {
        size_t capacity = 2 * survey->capacity + 64;
        struct sighting *grown = reallocarray(survey->sightings, capacity, sizeof *grown);
        if (!grown)
            return;
        survey->sightings = grown;
        survey->capacity = capacity;
    }
    survey->sightings[survey->count++] = (struct sighting){holder->file.st_ino, holder->pid};
}

static void look(void *context)
{
    struct survey *survey = context;
    ws_ledger_measure(&survey->server->catalog.ledger);
    if (survey->any_leased)
        ws_holders_visit_datasets(note, survey);
}

/* Takes `item`. Frees the array and gives NULL if memory has run out. */
static json_t *appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

/* /proc shows forked children too. The leases name those that it hides, or that attached since. */
static json_t *attached_to(const struct survey *survey, const struct ws_entry *entry)
{
    json_t *pids = json_array();
    pid_t last = 0;
    for (size_t i = 0; entry->leased && i < survey->count; i++) {
        if (survey->sightings[i].inode == entry->inode && survey->sightings[i].pid != last) {
            last = survey->sightings[i].pid;
            pids = appended(pids, json_integer(last));
        }
    }
    if (last || !entry->leased)
        return pids;
    json_decref(pids);
    return ws_entry_lessees(entry);
}

static json_t *describe(const struct survey *survey, const struct ws_entry *entry,
                        const struct ws_name *name)
{
    return ws_catalog_describe(entry, name, attached_to(survey, entry));
}

static json_t *list(const struct survey *survey)
{
    struct ws_server *server = survey->server;
    json_t *datasets = json_array();
    for (const struct ws_name *name = server->catalog.names; name; name = name->next)
        datasets = appended(datasets, describe(survey, name->entry, name));
    for (const struct ws_entry *entry = server->catalog.entries; entry; entry = entry->next)
        if (!entry->name_count)
            datasets = appended(datasets, describe(survey, entry, NULL));
    struct ws_balance balance = ws_ledger_balance(&server->catalog.ledger);
    return json_pack("{s{si ss so sI sI sI} so so}", "server", "pid", getpid(), "version",
                     WS_VERSION, "socket", ws_json_from_bytes(server->listener.path),
                     "budget_bytes", (json_int_t)balance.budget_bytes, "used_bytes",
                     (json_int_t)balance.used_bytes, "free_bytes", (json_int_t)balance.free_bytes,
                     "datasets", datasets, "loads", ws_waiters_describe(server));
}

static void report(void *context)
{
    struct survey *survey = context;
    struct ws_peer *peer = survey->peer;
    struct ws_name *name;
    struct ws_error err;
    ws_catalog_sweep(&survey->server->catalog);
    if (!survey->info_request)
        ws_peer_reply(peer, list(survey), -1);
    else if (ws_requests_find(survey->server, survey->info_request, &name, &err))
        ws_peer_fail(peer, &err);
    else
        ws_peer_reply(peer, json_pack("{so}", "dataset", describe(survey, name->entry, name)), -1);
    peer->in_task = false;
    json_decref(survey->info_request);
    free(survey->sightings);
    free(survey);
}

static int start(struct ws_server *server, struct ws_peer *peer, json_t *info_request,
                 struct ws_error *err)
{
    struct survey *survey = malloc(sizeof *survey);
    if (!survey)
        return ws_fail(err, WS_NO_MEMORY, "the server has no memory left for a request");
    *survey =
        (struct survey){.server = server, .peer = peer, .info_request = json_incref(info_request)};
    for (const struct ws_entry *entry = server->catalog.entries; entry; entry = entry->next)
        survey->any_leased |= entry->leased;
    peer->in_task = true;
    ws_tasks_insist(&server->tasks, look, report, survey);
    return 0;
}

int ws_survey_list(struct ws_server *server, struct ws_peer *peer, json_t *request,
                   struct ws_error *err)
{
    (void)request;
    return start(server, peer, NULL, err);
}

int ws_survey_info(struct ws_server *server, struct ws_peer *peer, json_t *request,
                   struct ws_error *err)
{
    return start(server, peer, request, err);
}
