/* What the socket loop does unasked: freeing memory, writing the journal, mending the socket. */
#pragma once
#include "daemon/server.h"

/* Call it at the end of each turn. */
void ws_upkeep_run(struct ws_server *server);

/* When it next has something to do if nothing else happens, or 0 for never. */
uint64_t ws_upkeep_due_ns(const struct ws_server *server);

/* Something in the socket's folder was deleted. */
void ws_upkeep_notice_deletion(struct ws_server *server);
