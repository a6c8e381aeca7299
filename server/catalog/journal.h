/* What the next server needs beyond the datasets themselves: their names, pins and order of use.
 *
 * The journal is the whole present state, replaced at each change. A dataset that it does not name
 * is dropped, and with no names there is no file. It is never synced, since a crash of the machine
 * takes the datasets too. */
#pragma once
#include "catalog/catalog.h"

/* The journal's text, for the caller to free. NULL if memory runs out. */
char *ws_journal_text(const struct ws_catalog *catalog);

/* Any thread may call it. If it fails, or `text` is NULL, no journal is left: an old one could
 * bring back what has been dropped since. */
WS_MUST_CHECK int ws_journal_write(const char *socket_path, const char *text, struct ws_error *err);

bool ws_journal_exists(const char *socket_path);

/* Fills an empty catalog with this socket's datasets that any of the user's processes hold. */
void ws_journal_adopt(struct ws_catalog *catalog, const char *socket_path);
