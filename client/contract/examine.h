/* Growing a list of files, and learning their sizes and times. files.h is the public interface.
 *
 * On a network disk each stat is a round trip, so files are listed first and examined together. */
#pragma once
#include "contract/files.h"

#include <sys/stat.h>

#define WS_UNEXAMINED UINT64_MAX /* as a file's `bytes` */

/* Copies `file.path`. */
WS_MUST_CHECK int ws_files_push(struct ws_files *files, struct ws_file file, struct ws_error *err);

/* Appends a regular file, and refuses anything else. A NULL `status` leaves it unexamined. */
WS_MUST_CHECK int ws_files_append(struct ws_files *files, const char *path,
                                  const struct stat *status, size_t root_bytes,
                                  struct ws_error *err);

/* Examines the files from `first` on, many at once. One that is not a regular file stays
 * unexamined, and so does all that is left once `*stop` is set. */
void ws_files_try(struct ws_files *files, size_t first, const atomic_bool *stop);

/* The same, but it fails at the first that stays so. */
WS_MUST_CHECK int ws_files_examine(struct ws_files *files, size_t first, const atomic_bool *stop,
                                   struct ws_error *err);

/* Fails with WS_CANCELLED if `*stop` is set. */
WS_MUST_CHECK int ws_files_check_stop(const atomic_bool *stop, struct ws_error *err);

/* Words the errno of a failed stat, and gives its code. */
int ws_fail_stat(const char *path, struct ws_error *err);
