/* How a load asks for memory. Any thread may call either function. */
#pragma once
#include "contract/error.h"

struct ws_budget {
    /* May wait while other datasets are evicted. Fails with WS_NO_MEMORY and the numbers. */
    int (*take)(void *context, uint64_t bytes, struct ws_error *err);
    void (*give_back)(void *context, uint64_t bytes);
    void *context;
    uint64_t limit_bytes; /* no load can be larger, so it bounds reserved address space */
};
