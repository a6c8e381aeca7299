/* Reaching the server, and starting it when none runs. */
#pragma once
#include "contract/error.h"

#include <stdbool.h>

/* Gives a blocking, close-on-exec socket whose peer is our own user's server. Without `start`, no
 * server leaves `*out` at -1 and is no error. The program started is $WARMSET_SERVER, or else
 * `program` if it is not NULL, or else the warmsetd beside this program or on the PATH. */
WS_MUST_CHECK int ws_connection_open(const char *socket_path, bool start, const char *program,
                                     int *out, struct ws_error *err);
