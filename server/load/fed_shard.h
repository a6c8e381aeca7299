/* Reads one shard that a client sent, in whichever format it turns out to have. */
#pragma once
#include "load/fed_stream.h"

enum {
    WS_MAX_FED_FORMATS = 16
};

/* The formats that a load's shards have had so far. Starts zeroed; the run's lock guards it. */
struct ws_fed_formats {
    struct {
        const struct ws_format *format;
        void *state;
    } items[WS_MAX_FED_FORMATS];
    size_t count;
};

void ws_fed_formats_clear(struct ws_fed_formats *formats);

/* Finds out `fed->seekable` and `fed->bytes`. Without a `format`, options and content decide. */
WS_MUST_CHECK int ws_fed_shard_read(struct ws_fed *fed, struct ws_fed_formats *formats,
                                    const struct ws_format *format, const char *path,
                                    struct ws_piece *piece, uint64_t *rows, struct ws_error *err);
