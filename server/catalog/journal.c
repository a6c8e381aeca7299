#include "catalog/journal.h"

#include "catalog/holders.h"
#include "contract/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static json_t *list_names(const struct ws_catalog *catalog)
{
    json_t *names = json_array();
    for (const struct ws_name *name = catalog->names; name; name = name->next) {
        json_t *record =
            json_pack("{ss ss sO? sb}", "name", name->text, "id", ws_entry_text(name->entry, "id"),
                      "columns", name->columns, "pinned", name->pinned);
        if (json_array_append_new(names, record)) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

static json_t *list_entries(const struct ws_catalog *catalog)
{
    json_t *entries = json_array();
    for (const struct ws_entry *entry = catalog->entries; entry; entry = entry->next) {
        json_t *record = json_pack("{ss sI sI}", "id", ws_entry_text(entry, "id"), "bytes",
                                   (json_int_t)entry->bytes, "used_ns", (json_int_t)entry->used_ns);
        if (json_array_append_new(entries, record)) {
            json_decref(entries);
            return NULL;
        }
    }
    return entries;
}

char *ws_journal_text(const struct ws_catalog *catalog)
{
    if (!catalog->names)
        return strdup("");
    json_t *journal =
        json_pack("{so so}", "names", list_names(catalog), "datasets", list_entries(catalog));
    char *text = journal ? json_dumps(journal, JSON_COMPACT) : NULL;
    json_decref(journal);
    return text;
}

static const char *journal_path(const char *socket_path, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s.journal", socket_path);
    return out;
}

/* Gives 0 or an errno. */
static int write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    size_t bytes = strlen(text);
    ssize_t written = write(fd, text, bytes);
    int cause = written < 0 ? errno : (size_t)written < bytes ? ENOSPC : 0;
    close(fd);
    return cause;
}

int ws_journal_write(const char *socket_path, const char *text, struct ws_error *err)
{
    char path[PATH_MAX], draft[PATH_MAX];
    journal_path(socket_path, path);
    snprintf(draft, sizeof draft, "%s.journal.new", socket_path);
    if (text && !*text && (unlink(path) == 0 || errno == ENOENT))
        return 0;
    int cause = text ? write_file(draft, text) : ENOMEM;
    if (!cause && rename(draft, path))
        cause = errno;
    if (!cause)
        return 0;
    unlink(draft);
    unlink(path);
    return ws_fail_errno(err, cause, "cannot write %s", path);
}

bool ws_journal_exists(const char *socket_path)
{
    char path[PATH_MAX];
    return access(journal_path(socket_path, path), F_OK) == 0;
}

struct adoption {
    struct ws_catalog *catalog;
    const char *socket_path;
};

static void adopt(const struct ws_holder *holder, void *context)
{
    const struct adoption *adoption = context;
    for (const struct ws_entry *known = adoption->catalog->entries; known; known = known->next)
        if (known->inode == holder->file.st_ino)
            return;
    /* The holder may have reused the number for a pipe by now. */
    int fd = open(holder->link, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct ws_entry *entry;
    struct ws_error ignored;
    if (fd < 0 || ws_entry_open(fd, &entry, &ignored))
        return;
    char *socket_path = ws_json_to_bytes(json_object_get(entry->manifest, "socket"));
    if (socket_path && strcmp(socket_path, adoption->socket_path) == 0 &&
        !ws_catalog_find_id(adoption->catalog, ws_entry_text(entry, "id")))
        ws_catalog_add(adoption->catalog, entry);
    else
        ws_entry_close(entry);
    free(socket_path);
}

static struct ws_entry *entry_of(const struct ws_catalog *catalog, const json_t *record)
{
    const char *id = json_string_value(json_object_get(record, "id"));
    return id ? ws_catalog_find_id(catalog, id) : NULL;
}

/* From the oldest, moving each to the front, which restores their order. */
static void restore_entries(struct ws_catalog *catalog, const json_t *records)
{
    for (size_t i = json_array_size(records); i-- > 0;) {
        const json_t *record = json_array_get(records, i);
        struct ws_entry *entry = entry_of(catalog, record);
        if (!entry)
            continue;
        json_int_t bytes = json_integer_value(json_object_get(record, "bytes"));
        uint64_t used_ns = (uint64_t)json_integer_value(json_object_get(record, "used_ns"));
        if (bytes > 0)
            entry->bytes = (uint64_t)bytes;
        if (used_ns < entry->used_ns)
            entry->used_ns = used_ns;
        struct ws_entry **link = &catalog->entries;
        while (*link != entry)
            link = &(*link)->next;
        *link = entry->next;
        ws_catalog_add(catalog, entry);
    }
}

static void restore_names(struct ws_catalog *catalog, const json_t *records)
{
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        const char *text = json_string_value(json_object_get(record, "name"));
        struct ws_entry *entry = entry_of(catalog, record);
        struct ws_name *name;
        struct ws_error ignored;
        if (entry && text && strlen(text) <= WS_MAX_DATASET_NAME_BYTES &&
            !ws_catalog_bind(catalog, text, entry, json_object_get(record, "columns"), &name,
                             &ignored))
            ws_catalog_pin(catalog, name, json_is_true(json_object_get(record, "pinned")));
    }
}

void ws_journal_adopt(struct ws_catalog *catalog, const char *socket_path)
{
    struct adoption adoption = {catalog, socket_path};
    ws_holders_visit_datasets(adopt, &adoption);

    char path[PATH_MAX];
    json_t *journal = json_load_file(journal_path(socket_path, path), 0, NULL);
    restore_entries(catalog, json_object_get(journal, "datasets"));
    restore_names(catalog, json_object_get(journal, "names"));
    json_decref(journal);
    /* Even with nothing adopted it must be replaced, as clients start a server for any journal. */
    catalog->changes += ws_journal_exists(socket_path);

    for (struct ws_entry *entry = catalog->entries; entry; entry = entry->next) {
        ws_ledger_add(&catalog->ledger, entry->bytes);
        ws_entry_check_leases(entry);
    }
    ws_catalog_sweep(catalog);
}
