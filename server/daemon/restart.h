/* Replacing the server's program while its process keeps every dataset, the lock and the socket.
 * Clients that connect meanwhile wait in the socket's queue. */
#pragma once
#include "daemon/server.h"

/* Checks that the new program runs, and then makes the server leave. Sees to the reply. Both `peer`
 * and `request` are NULL for a restart by signal. */
void ws_restart_begin(struct ws_server *server, struct ws_peer *peer, json_t *request);

/* Returns only if it failed, with the server as it was. */
void ws_restart_exec(struct ws_server *server);

/* In the new program: takes the lock and socket that the argument of --resume names. */
WS_MUST_CHECK int ws_restart_resume(struct ws_listener *listener, const char *descriptors,
                                    struct ws_error *err);
