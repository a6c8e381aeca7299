/* Values of one column that came before their turn, kept until the rows ahead of them are in. */
#pragma once
#include "store/piece.h"

/* Starts zeroed. */
struct ws_backlog {
    struct ws_held **by_row; /* from `first_row` on; NULL where nothing is held */
    uint64_t first_row;
    size_t capacity;
    size_t count;
    struct ws_chunk *chunk; /* being filled */
    uint64_t bytes;         /* of memory in use */
};

/* Makes room for the value of `row`, which is at least `next_row`, the first not yet appended. */
WS_MUST_CHECK int ws_backlog_add(struct ws_backlog *backlog, uint64_t next_row, uint64_t row,
                                 size_t bytes, uint8_t **out, struct ws_error *err);

/* Gives NULL if nothing is held for this row. */
const uint8_t *ws_backlog_get(const struct ws_backlog *backlog, uint64_t row, size_t *bytes);

void ws_backlog_remove(struct ws_backlog *backlog, uint64_t row);
void ws_backlog_clear(struct ws_backlog *backlog);
