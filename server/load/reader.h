/* One worker's reads. It queues ranges of files, opens and reads ahead across them, and gives
 * their bytes back in order. */
#pragma once
#include "load/run.h"

struct ws_extent {
    const char *path;
    uint64_t offset;
    uint64_t bytes;
};

struct ws_reader_options {
    struct ws_run *run;
    unsigned block_bytes; /* a multiple of 4,096 */
    unsigned depth;       /* blocks, at least 2 */
    unsigned files;       /* open at once */
    unsigned pread_threads;
    bool huge_pages;

    /* Gives the next work, or false if there is none for a reader that has `queued` already. */
    bool (*claim)(void *context, unsigned queued, uint64_t *position, struct ws_extent *extent);
    void *context;
};

struct ws_reader;

WS_MUST_CHECK int ws_reader_open(const struct ws_reader_options *options, struct ws_reader **out,
                                 struct ws_error *err);

/* Does not wait for a stalled file: a thread of its own then frees the reader when it can. */
void ws_reader_close(struct ws_reader *reader);

/* Leaves the last stream, read or not, and gives the next. NULL means that no more are needed. */
struct ws_stream *ws_reader_next(struct ws_reader *reader, uint64_t *position);
