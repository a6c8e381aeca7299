/* Reaching the server, and starting it when none runs. */
#pragma once
#include "contract/error.h"

#include <limits.h>
#include <stdbool.h>

/* Gives a blocking, close-on-exec socket whose peer is our own user's server. Without `start`, no
 * server leaves `*out` at -1 and is no error. The program started is $WARMSET_SERVER, or else
 * `program` if it is not NULL, or else the warmsetd beside this program or on the PATH. */
WS_MUST_CHECK int ws_connection_open(const char *socket_path, bool start, const char *program,
                                     int *out, struct ws_error *err);

/* The same, but while it waits it asks `interrupted` (unless NULL) whether to give up. */
WS_MUST_CHECK int ws_connection_open_until(const char *socket_path, bool start, const char *program,
                                           bool (*interrupted)(void), int *out,
                                           struct ws_error *err);

/* Whether a server that is gone may have left datasets for the next one to adopt. */
bool ws_connection_has_journal(const char *socket_path);

/* Writes the program that ws_connection_open would start. One without a slash is on the PATH. */
void ws_connection_program(const char *program, char out[PATH_MAX]);
