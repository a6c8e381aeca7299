/* Reads many ranges of files on all cores, within the server's allowance of bytes in flight. */
#pragma once
#include "load/reader.h"

struct ws_work {
    uint64_t count;
    struct ws_extent (*locate)(void *context, uint64_t position);

    /* Called once for each position, from any thread, until one fails. */
    int (*consume)(void *context, uint64_t position, struct ws_stream *stream,
                   struct ws_error *err);
    void *context;

    /* If not 0, how far a thread may be ahead of the slowest, in positions. */
    uint64_t most_ahead;
};

/* Also counts the run's progress in bytes, from zero. */
WS_MUST_CHECK int ws_pool_read(struct ws_run *run, const struct ws_work *work,
                               struct ws_error *err);
