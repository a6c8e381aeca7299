/* The datasets in memory and the names that they go by. Only the socket loop touches it.
 *
 * Several names may share one dataset. A dataset with no name is dropped: it stays, and counts,
 * until its last lease ends. */
#pragma once
#include "catalog/entry.h"
#include "catalog/ledger.h"

enum {
    WS_MAX_DATASET_NAMES = 4096
};

struct ws_name {
    struct ws_name *next;
    struct ws_entry *entry;
    json_t *columns; /* those asked for under this name, or NULL for all */
    bool pinned;
    char text[WS_MAX_DATASET_NAME_BYTES + 1];
};

struct ws_catalog {
    struct ws_ledger ledger;
    struct ws_entry *entries; /* newest first */
    struct ws_entry *retired; /* for the owner to take, close, and free in the ledger */
    struct ws_name *names;    /* oldest first */
    size_t name_count;
    uint64_t changes; /* to names and pins: what the journal has to keep up with */
};

/* What a request asks for, or a dataset or running load has. All is borrowed. */
struct ws_wish {
    const char *identity;
    const char *name;
    const json_t *columns;
    bool made;
};

bool ws_wish_covers(const struct ws_wish *had, const struct ws_wish *wanted);

/* Closes every dataset. */
void ws_catalog_clear(struct ws_catalog *catalog);

/* Takes an entry whose bytes the ledger already has. It is dropped unless it gets a name. */
void ws_catalog_add(struct ws_catalog *catalog, struct ws_entry *entry);

/* Each gives NULL if there is none. */
struct ws_name *ws_catalog_find(const struct ws_catalog *catalog, const char *name);
struct ws_name *ws_catalog_name_of(const struct ws_catalog *catalog, const struct ws_entry *entry);
struct ws_entry *ws_catalog_find_id(const struct ws_catalog *catalog, const char *id);
struct ws_entry *ws_catalog_match(const struct ws_catalog *catalog, const struct ws_wish *wish);

/* Fails if `name` is new and there is no room for another. */
WS_MUST_CHECK int ws_catalog_admit(const struct ws_catalog *catalog, const char *name,
                                   struct ws_error *err);

/* Points a name, new or not, at `entry`. A pin stays with the name. */
WS_MUST_CHECK int ws_catalog_bind(struct ws_catalog *catalog, const char *name,
                                  struct ws_entry *entry, const json_t *columns,
                                  struct ws_name **out, struct ws_error *err);
void ws_catalog_drop(struct ws_catalog *catalog, struct ws_name *name);
void ws_catalog_pin(struct ws_catalog *catalog, struct ws_name *name, bool pinned);

/* Notices leases that have ended, and retires the datasets that nothing keeps. */
void ws_catalog_sweep(struct ws_catalog *catalog);

/* The protocol's `dataset`. `name` may be NULL. Takes `attached`. NULL if memory runs out. */
json_t *ws_catalog_describe(const struct ws_entry *entry, const struct ws_name *name,
                            json_t *attached);
