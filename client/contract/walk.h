/* Searching folders for one path or glob. files.h is the interface for the rest of warmset. */
#pragma once
#include "contract/files.h"

/* Appends, in no order and perhaps twice, the files that `glob` matches below `folder`, and those
 * in the folders that it matches. `folder` is exact, and empty for the root. An empty `glob` takes
 * `folder` itself, which may then be a file. Finding nothing is no error. Most are left
 * unexamined. */
WS_MUST_CHECK int ws_walk(struct ws_files *files, const char *folder, const char *glob,
                          const atomic_bool *stop, struct ws_error *err);
