/* The part of warmset.h that talks to the server. */
#include "contract/socket_path.h"
#include "core/connection.h"
#include "core/request.h"

#include <stdlib.h>
#include <unistd.h>

/* Holds no connection, so it survives a fork and a restart of the server. */
struct ws_client {
    char socket_path[WS_SOCKET_PATH_BYTES];
};

int ws_connect(const char *socket_path, struct ws_client **out, struct ws_error *err)
{
    struct ws_client *client = malloc(sizeof *client);
    if (!client)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a client");
    int fd = -1;
    int rc = ws_socket_path(socket_path, client->socket_path, err);
    if (!rc)
        rc = ws_connection_open(client->socket_path, true, NULL, &fd, err);
    if (rc) {
        free(client);
        return rc;
    }
    close(fd);
    *out = client;
    return 0;
}

void ws_disconnect(struct ws_client *client)
{
    free(client);
}

int ws_load(struct ws_client *client, const char *const *paths, size_t path_count,
            const char *options_json, struct ws_dataset **out, struct ws_error *err)
{
    json_error_t problem;
    json_t *keywords = json_loads(options_json ? options_json : "{}", 0, &problem), *body = NULL;
    int rc = json_is_object(keywords)
                 ? ws_request_describe_load(paths, path_count, keywords, &body, err)
                 : ws_fail(err, WS_INVALID, "the options are not a JSON object: %s",
                           keywords ? "they are a list" : problem.text);
    json_decref(keywords);
    if (rc)
        return rc;
    struct ws_request request = {.socket_path = client->socket_path, .start = true};
    struct ws_message reply;
    rc = ws_request_run(&request, body, &reply, err);
    return rc ? rc : ws_request_open_dataset(&reply, out, err);
}

int ws_attach(struct ws_client *client, const char *name, struct ws_dataset **out,
              struct ws_error *err)
{
    struct ws_message reply;
    int rc = ws_request_named(client->socket_path, "attach", name, &reply, err);
    return rc ? rc : ws_request_open_dataset(&reply, out, err);
}

int ws_drop(struct ws_client *client, const char *name, struct ws_error *err)
{
    struct ws_message reply;
    int rc = ws_request_named(client->socket_path, "drop", name, &reply, err);
    ws_message_clear(&reply);
    return rc;
}

int ws_list(struct ws_client *client, char **json, struct ws_error *err)
{
    json_t *list;
    int rc = ws_request_list(client->socket_path, &list, err);
    if (rc)
        return rc;
    *json = json_dumps(list, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    json_decref(list);
    return *json ? 0 : ws_fail(err, WS_NO_MEMORY, "no memory left for the list of datasets");
}
