/* A producer's side of a load: the shards and the amendment that it sends as descriptors. */
#pragma once
#include "load/run.h"

struct ws_feed;

/* Borrows `run`. */
WS_MUST_CHECK int ws_feed_new(struct ws_run *run, bool takes_shards, struct ws_feed **out,
                              struct ws_error *err);
void ws_feed_free(struct ws_feed *feed);

/* As ws_job_feed. */
WS_MUST_CHECK int ws_feed_push(struct ws_feed *feed, const json_t *message, int fd,
                               struct ws_error *err);

/* Ends every wait and closes what is unread, now and as it comes. Any thread may call it. */
void ws_feed_stop(struct ws_feed *feed);

/* Reads shards into the table until the commit, which `*commit` then borrows. `*format` is that of
 * the shards, or NULL if there were none. */
WS_MUST_CHECK int ws_feed_read(struct ws_feed *feed, const json_t **commit,
                               const struct ws_format **format, struct ws_error *err);

/* Offers a draft of the settled table, and adds the columns that come back. */
WS_MUST_CHECK int ws_feed_amend(struct ws_feed *feed, struct ws_error *err);
