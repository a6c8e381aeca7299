/* The server's log: standard error, written by a thread of its own so that no caller waits. */
#pragma once
#include "contract/error.h"

enum {
    WS_MAX_LOG_BYTES = 1 << 20
};

/* With a `socket_path` (borrowed), standard error becomes the file PATH.log. When that is full it
 * is renamed to PATH.log.old. With NULL it stays as it is. */
WS_MUST_CHECK int ws_log_open(const char *socket_path, struct ws_error *err);

/* Writes what is left. */
void ws_log_close(void);

/* One line, with control characters escaped. Any thread may call it. */
WS_PRINTF(1) void ws_log(const char *format, ...);
