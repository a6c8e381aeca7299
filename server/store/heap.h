/* Private jemalloc arenas that leave nothing behind when they are destroyed. */
#pragma once
#include <jemalloc/jemalloc.h>
#include <stdbool.h>

/* Its memory is anonymous until its hooks are replaced. False on failure. */
bool ws_heap_create(unsigned *index);
void ws_heap_destroy(unsigned index);

/* Calls mallctl("arena.INDEX.NAME"), with a value if `bytes` is not 0. False on failure. */
bool ws_heap_control(unsigned index, const char *name, void *value, size_t bytes);

/* The bytes that were freed, and neither used again nor purged. SIZE_MAX if jemalloc cannot say. */
size_t ws_heap_dirty_bytes(unsigned index);

/* An extent hook that allows every split. */
extent_split_t ws_heap_split;
