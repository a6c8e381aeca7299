/* The route for formats whose sizes are not known ahead: each shard is parsed into a piece. */
#pragma once
#include "load/run.h"

/* Inflates the shard if need be, parses it, and reads it to its end so that trailers are checked.
 */
WS_MUST_CHECK int ws_parse_shard(const struct ws_run *run, uint64_t position,
                                 const struct ws_format *format, void *state, struct ws_shard shard,
                                 struct ws_piece *piece, uint64_t *rows, struct ws_error *err);

/* Reads and drops what is left of a stream. */
WS_MUST_CHECK int ws_parse_rest(struct ws_stream *stream, struct ws_error *err);

WS_MUST_CHECK int ws_parse_files(struct ws_run *run, struct ws_error *err);
