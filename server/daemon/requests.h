/* Answering each message from a client. docs/protocol.md lists them. */
#pragma once
#include "daemon/server.h"

/* May take the message's descriptor, and then leaves -1 in its place. */
void ws_requests_handle(struct ws_server *server, struct ws_peer *peer, struct ws_message *message);

/* Gives the request's `name`, having checked it. Unless it is `required`, that may be NULL. */
WS_MUST_CHECK int ws_requests_name(const json_t *request, bool required, const char **out,
                                   struct ws_error *err);

/* Fails with WS_NO_DATASET, and says which names there are. */
WS_MUST_CHECK int ws_requests_find(const struct ws_server *server, const json_t *request,
                                   struct ws_name **out, struct ws_error *err);
