#include "contract/braces.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DIGITS = 18
};

/* The comma or closing brace that ends the alternative at `at`, or NULL. */
static const char *end_of_alternative(const char *at)
{
    for (unsigned depth = 0; *at; at++) {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '{')
            depth++;
        else if (!depth && (*at == ',' || *at == '}'))
            return at;
        else if (*at == '}')
            depth--;
    }
    return NULL;
}

static size_t count_digits(const char *at)
{
    size_t digits = strspn(at, "0123456789");
    return digits <= MAX_DIGITS ? digits : 0;
}

static bool parse_range(const char *open, struct ws_braces *group)
{
    const char *from = open + 1;
    size_t from_digits = count_digits(from);
    if (!from_digits || strncmp(from + from_digits, "..", 2) != 0)
        return false;
    const char *to = from + from_digits + 2;
    size_t to_digits = count_digits(to);
    if (!to_digits || to[to_digits] != '}')
        return false;
    int64_t first = strtoll(from, NULL, 10), last = strtoll(to, NULL, 10);
    bool padded = (from_digits > 1 && *from == '0') || (to_digits > 1 && *to == '0');
    size_t widest = from_digits > to_digits ? from_digits : to_digits;
    *group = (struct ws_braces){.open = open,
                                .close = to + to_digits,
                                .count = (uint64_t)llabs(last - first) + 1,
                                .number = first,
                                .step = last < first ? -1 : 1,
                                .width = padded ? (int)widest : 0};
    return true;
}

static bool parse_list(const char *open, struct ws_braces *group)
{
    *group = (struct ws_braces){.open = open, .close = open, .cursor = open + 1};
    do {
        group->close = end_of_alternative(group->close + 1);
        group->count++;
    } while (group->close && *group->close == ',');
    return group->close && group->count > 1;
}

bool ws_braces_find(const char *pattern, struct ws_braces *group)
{
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '{' && (parse_range(at, group) || parse_list(at, group)))
            return true;
    }
    return false;
}

size_t ws_braces_next(struct ws_braces *group, char *out, size_t out_bytes)
{
    if (!group->cursor) {
        int64_t number = group->number;
        group->number += group->step;
        return (size_t)snprintf(out, out_bytes, "%0*" PRId64, group->width, number);
    }
    const char *start = group->cursor, *end = end_of_alternative(start);
    group->cursor = end + 1;
    return (size_t)snprintf(out, out_bytes, "%.*s", (int)(end - start), start);
}
