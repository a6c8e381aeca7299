#include "contract/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void ws_error_set(struct ws_error *err, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->code = code;
}

static int code_of(int errnum)
{
    switch (errnum) {
    case ENOENT:
    case ENOTDIR:
        return WS_NOT_FOUND;
    case EACCES:
    case EPERM:
        return WS_DENIED;
    case ENOMEM:
        return WS_NO_MEMORY;
    case ESTALE:
        return WS_CHANGED;
    default:
        return WS_SYSTEM;
    }
}

void ws_error_set_errno(struct ws_error *err, int errnum, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    char text[128];
    ws_error_append(err, ": %s", strerror_r(errnum, text, sizeof text));
    err->code = code_of(errnum);
}

void ws_error_prepend(struct ws_error *err, const char *format, ...)
{
    struct ws_error cause = *err;
    va_list args;
    va_start(args, format);
    /* Half at most, so that a long path cannot push the cause out. */
    vsnprintf(err->message, sizeof err->message / 2, format, args);
    va_end(args);
    ws_error_append(err, ": %s", cause.message);
}

void ws_error_append(struct ws_error *err, const char *format, ...)
{
    size_t used = strlen(err->message);
    va_list args;
    va_start(args, format);
    vsnprintf(err->message + used, sizeof err->message - used, format, args);
    va_end(args);
}
