/* One sealed dataset as the server holds it, and the leases on it.
 *
 * A lease is a read lock on a descriptor of its own. It belongs to the open file, so it follows
 * forks, outlives the server, and ends with the last descriptor or mapping. */
#pragma once
#include "contract/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

enum {
    WS_MAX_DATASET_NAME_BYTES = 255
};

struct ws_entry {
    struct ws_entry *next;
    int fd;
    ino_t inode;
    json_t *manifest;
    json_t *column_names;
    uint64_t rows;
    uint64_t shard_count;
    uint64_t bytes;
    uint64_t used_ns;  /* when a lease was last given or seen */
    size_t name_count; /* 0 once it is dropped */
    size_t pin_count;
    bool leased;                                   /* when last checked */
    char last_name[WS_MAX_DATASET_NAME_BYTES + 1]; /* what messages call it */
};

/* Takes `fd`, also on failure, and checks its seals and layout. */
WS_MUST_CHECK int ws_entry_open(int fd, struct ws_entry **out, struct ws_error *err);

/* Closing the last descriptor frees every page, which takes seconds for a large dataset. */
void ws_entry_close(struct ws_entry *entry);

/* A string of the manifest, or "". */
const char *ws_entry_text(const struct ws_entry *entry, const char *key);
bool ws_entry_is(const struct ws_entry *entry, const char *key);

/* Gives a read-only descriptor that carries a new lease for process `pid`. */
WS_MUST_CHECK int ws_entry_lease(struct ws_entry *entry, pid_t pid, int *fd, struct ws_error *err);

/* Updates `leased` and `used_ns`. */
void ws_entry_check_leases(struct ws_entry *entry);

/* The live processes to which the present leases were given. NULL if memory runs out. */
json_t *ws_entry_lessees(const struct ws_entry *entry);

/* Whether asking for the columns `wide` gives all that asking for `narrow` does. Each is an array
 * of names, or anything else for all columns. */
bool ws_columns_cover(const json_t *wide, const json_t *narrow);

/* Fails with WS_NO_COLUMN unless the dataset has each of `columns`. */
WS_MUST_CHECK int ws_entry_require_columns(const struct ws_entry *entry, const json_t *columns,
                                           struct ws_error *err);
