/* Load requests, from their arrival to their reply: who attaches, who reads, and who waits.
 *
 *   examine the files ─┬─▶ warm: attach
 *                      ├─▶ a running load has the data: wait ──▶ if that is given up, choose again
 *                      └─▶ start a load, and wait */
#pragma once
#include "daemon/server.h"

WS_MUST_CHECK int ws_waiters_request(struct ws_server *server, struct ws_peer *peer, json_t *body,
                                     struct ws_error *err);

/* A producer's "shard", "skip", "commit" or "amend". May take the descriptor. */
void ws_waiters_supply(struct ws_peer *peer, const char *op, struct ws_message *message);

/* The peer, which has a request, has gone. */
void ws_waiters_leave(struct ws_peer *peer);

/* The server is leaving: fails every waiter. */
void ws_waiters_abandon(struct ws_server *server);

/* When it is due, sends progress and looks for waiters that have died. */
void ws_waiters_report(struct ws_server *server);

bool ws_waiters_will_name(const struct ws_server *server, const char *name);

/* Withdraws the requests for this name whose clients have left. False if there are none. */
bool ws_waiters_drop_detached(struct ws_server *server, const char *name);

/* The protocol's `loads`. NULL if memory runs out. */
json_t *ws_waiters_describe(const struct ws_server *server);
