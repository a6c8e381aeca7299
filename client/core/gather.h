/* Fills the rows of a batch from the stored columns. */
#pragma once
#include "core/batch.h"

struct ws_gatherer; /* One thread's working memory for one plan. */

/* Borrows `plan`. Gives NULL if memory runs out. */
struct ws_gatherer *ws_gatherer_new(const struct ws_plan *plan);
void ws_gatherer_free(struct ws_gatherer *gatherer);

/* Fills real rows `begin` to `end` of every output, and adds the rows that it masked to `*masked`.
 * Threads may fill disjoint slices of one batch at once. */
WS_MUST_CHECK int ws_gather(struct ws_gatherer *gatherer, struct ws_batch *batch, size_t begin,
                            size_t end, size_t *masked, struct ws_fault *fault);
