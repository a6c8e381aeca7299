/* Turns what a user typed (files, folders, globs, brace ranges) into a list of files. */
#pragma once
#include "contract/error.h"

#include <stdatomic.h>
#include <stdbool.h>

enum {
    WS_MAX_FILES = 50000000,
    WS_MAX_FOLDER_DEPTH = 100,
    WS_MAX_BRACE_GROUPS = 16,
    WS_MAX_BRACE_GLOBS = 16384 /* what the braces of a pattern with wildcards may stand for */
};

struct ws_file {
    char *path;        /* absolute */
    size_t root_bytes; /* if found by walking a folder: the length of that folder's path; else 0 */
    uint64_t bytes;
    int64_t modified_ns;
    int64_t changed_ns;
};

struct ws_files {
    struct ws_file *items;
    size_t count;
    size_t capacity;
};

/* Appends to `files`, which starts zeroed. Patterns are absolute and keep their order; the matches
 * of each are sorted naturally. Folders are walked, without hidden files, READMEs and markers. A
 * pattern that matches nothing is an error, and so is each alternative of braces that come before
 * any wildcard; those keep their order too. A path that exists is never read as a pattern. The
 * search fails with WS_CANCELLED soon after another thread sets `*stop`. */
WS_MUST_CHECK int ws_files_find(struct ws_files *files, const char *const *patterns, size_t count,
                                const atomic_bool *stop, struct ws_error *err);

/* Appends one file by its exact path. */
WS_MUST_CHECK int ws_files_add(struct ws_files *files, const char *path, struct ws_error *err);

/* Fails with WS_CHANGED if the file is no longer as it was found. */
WS_MUST_CHECK int ws_file_check_unchanged(const struct ws_file *file, struct ws_error *err);

void ws_files_clear(struct ws_files *files);

/* Drops "." and surplus slashes from an absolute path; `out` may be `path`. ".." stays, as it may
 * follow a link. The root becomes empty. */
void ws_path_tidy(const char *path, char *out);

/* Whether a name in a folder is hidden, or a marker, note or copy that tools leave beside data. */
bool ws_name_is_clutter(const char *name, bool is_folder);

/* Orders "2" before "10". */
int ws_natural_compare(const char *a, const char *b);
