/* Wording failures. The layer that sees the cause words it; layers above add the file and place. */
#pragma once
#include "warmset.h"

#define WS_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

WS_PRINTF(3) void ws_error_set(struct ws_error *err, int code, const char *format, ...);

/* Fills `err` and gives `code`. A macro, so that static analysis sees that it is not zero. */
#define ws_fail(err, code, ...) (ws_error_set(err, code, __VA_ARGS__), (code))

/* Ends the message with ": " and the text of `errnum`, which also picks the code. */
WS_PRINTF(3) void ws_error_set_errno(struct ws_error *err, int errnum, const char *format, ...);

static inline int ws_error_code(const struct ws_error *err)
{
    return err->code ? err->code : WS_SYSTEM;
}

#define ws_fail_errno(err, errnum, ...)                                                            \
    (ws_error_set_errno(err, errnum, __VA_ARGS__), ws_error_code(err))

/* Puts "PLACE: " before the message. */
WS_PRINTF(2) void ws_error_prepend(struct ws_error *err, const char *format, ...);

/* As ws_error_prepend, and gives the error's code. */
#define ws_fail_at(err, ...) (ws_error_prepend(err, __VA_ARGS__), ws_error_code(err))

WS_PRINTF(2) void ws_error_append(struct ws_error *err, const char *format, ...);
