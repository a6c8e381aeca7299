/* Making room for a load, or saying why there is none. Only the socket loop calls it. */
#pragma once
#include "catalog/catalog.h"

struct ws_claim {
    struct ws_share *share;
    uint64_t bytes;
    const char *name; /* the name that the load will take over, or NULL */
    void (*evicting)(const struct ws_entry *entry);
};

/* Reserves the bytes. If they do not fit, it first drops the data that the load replaces and then
 * the least recently used, but only if that is enough. Fails with WS_NO_MEMORY and the numbers. */
WS_MUST_CHECK int ws_evict_for(struct ws_catalog *catalog, const struct ws_claim *claim,
                               struct ws_error *err);
