/* Where the server listens. */
#pragma once
#include "contract/error.h"

enum {
    WS_SOCKET_PATH_BYTES = 108
};

/* Writes the absolute form of `chosen`, or else of $WARMSET_SOCKET, or else of
 * /tmp/warmset-UID/socket. Makes the folder with mode 0700 if it is missing, and refuses a folder
 * or socket that belongs to someone else. The lock, log and journal lie at this path plus ".lock",
 * ".log" and ".journal". */
WS_MUST_CHECK int ws_socket_path(const char *chosen, char out[WS_SOCKET_PATH_BYTES],
                                 struct ws_error *err);
