/* What all threads of one load share: the table, the progress, and how the load ends. */
#pragma once
#include "formats/format.h"
#include "load/job.h"
#include "store/table.h"

#include <pthread.h>
#include <stdatomic.h>

struct ws_skipped {
    uint64_t index;
    int code;
    char *path;
    char *reason;
};

struct ws_run {
    /* Set before any worker starts. */
    const struct ws_job_hooks *hooks;
    struct ws_table *table;
    struct ws_source source;
    const struct ws_format *format; /* NULL if the shards are fed */
    void *format_state;
    size_t *chosen; /* the shards to read, as indexes into the source's */
    size_t shard_count;
    json_t *options, *column_list; /* own what `source.options` and `columns` point to */
    const char **columns;          /* or NULL for all */
    size_t column_count;
    unsigned cores;
    bool skips;
    bool amended;

    atomic_bool cancelled;
    _Atomic uint64_t stop_at; /* work at this position or later is no longer needed */
    _Atomic uint64_t done_bytes, total_bytes, done_shards, total_shards;
    _Atomic uint64_t cached_bytes; /* of those done, how many the page cache held already */
    atomic_bool used_pread, used_page_cache;

    pthread_mutex_t lock; /* over the rest */
    struct ws_error failure;
    struct ws_skipped *skipped;
    size_t skipped_count;
};

void ws_run_init(struct ws_run *run);
void ws_run_clear(struct ws_run *run);

/* Starts an empty table, in place of any earlier one. */
WS_MUST_CHECK int ws_run_new_table(struct ws_run *run, struct ws_error *err);

/* Adds the keys of `metadata`, if it is an object, to those of the source. */
WS_MUST_CHECK int ws_run_add_metadata(struct ws_run *run, json_t *metadata, struct ws_error *err);

static inline const struct ws_file *ws_run_file(const struct ws_run *run, uint64_t shard)
{
    return &run->source.shards.items[run->chosen[shard]];
}

/* ---- Failing. Work has a position, and of several failures the earliest is reported, so that
 * timing cannot change the message. Work before it therefore goes on. ---- */

bool ws_run_stopped(const struct ws_run *run, uint64_t position);

/* Fails with WS_CANCELLED if the work is no longer needed. */
WS_MUST_CHECK int ws_run_check(const struct ws_run *run, uint64_t position, struct ws_error *err);

void ws_run_fail(struct ws_run *run, uint64_t position, const struct ws_error *err);

/* Once the workers have ended: the failure, if there was one. */
WS_MUST_CHECK int ws_run_result(struct ws_run *run, struct ws_error *err);

/* A shard failed with `err`. Gives 0 if it is skipped, and otherwise the failure, with its path. */
WS_MUST_CHECK int ws_run_reject(struct ws_run *run, uint64_t shard, const char *path,
                                struct ws_error *err);

/* The same for a file, which may turn out to have changed or to be something else altogether. */
WS_MUST_CHECK int ws_run_reject_file(struct ws_run *run, uint64_t shard, struct ws_error *err);

/* Once the workers have ended: orders the skipped shards, and fails if that is all of them. */
WS_MUST_CHECK int ws_run_sort_skipped(struct ws_run *run, uint64_t shard_count,
                                      struct ws_error *err);

/* ---- Threads ---- */

/* Calls `step` for each position below `count`. The steps wait on the disk, so there are enough
 * threads to keep a slow one busy, but each has at least `steps_per_thread`. */
WS_MUST_CHECK int ws_run_each(struct ws_run *run, uint64_t count, uint64_t steps_per_thread,
                              int (*step)(void *context, uint64_t position, struct ws_error *err),
                              void *context, struct ws_error *err);

/* Words a failure to open a shard, and gives its code. */
int ws_fail_open(struct ws_error *err, int errnum);
