/* Turns a load request into the files, format and columns of a run. */
#pragma once
#include "load/run.h"

/* The run gets copies of what it needs. `watched` gets the files that are part of the identity
 * although the server does not read them. */
WS_MUST_CHECK int ws_request_resolve(const json_t *request, const atomic_bool *stop,
                                     struct ws_run *run, struct ws_files *watched,
                                     struct ws_error *err);

static inline bool ws_request_says(const json_t *request, const char *key)
{
    return json_is_true(json_object_get(request, key));
}
