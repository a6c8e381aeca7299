/* Which column names are allowed, and which the user asked for. */
#pragma once
#include "contract/error.h"

#include <jansson.h>
#include <pthread.h>
#include <stdbool.h>

struct ws_wishes {
    const char *const *names; /* borrowed; NULL wants every column */
    size_t count;
    json_t *index;        /* the same names as keys; only read */
    pthread_mutex_t lock; /* for `passed` */
    json_t *passed;       /* the first few names that were not wanted, for messages */
};

WS_MUST_CHECK int ws_name_check(const char *name, struct ws_error *err);

/* Gives NULL on failure. */
struct ws_wishes *ws_wishes_new(const char *const *names, size_t count);
void ws_wishes_free(struct ws_wishes *wishes);

/* Any thread may ask. */
bool ws_wishes_include(struct ws_wishes *wishes, const char *name);

/* Fails, listing the columns that exist, if a wish matches no key of `found`. */
WS_MUST_CHECK int ws_wishes_check(struct ws_wishes *wishes, json_t *found, struct ws_error *err);
