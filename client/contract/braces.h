/* Brace groups in patterns: lists such as {train,valid} and ranges such as {000..127}. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Borrows the pattern. */
struct ws_braces {
    const char *open, *close;
    uint64_t count;     /* of alternatives */
    const char *cursor; /* of a list: the next alternative. NULL for a range. */
    int64_t number, step;
    int width;
};

/* Finds the first group. Braces that hold neither a comma nor a range are plain text. */
bool ws_braces_find(const char *pattern, struct ws_braces *group);

/* Writes the next of the `count` alternatives, and returns its length as snprintf does. */
size_t ws_braces_next(struct ws_braces *group, char *out, size_t out_bytes);
