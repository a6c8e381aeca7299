/* Recycles the buffers of batches, since fresh pages cost more than the copy that fills them.
 * Any thread, or a forked child, may call any function. Nothing ever waits for a buffer. */
#pragma once
#include <stddef.h>

enum {
    WS_BUFFER_ALIGNMENT = 64
};

struct ws_pool;

/* Holds at most `keep` idle buffers. Gives NULL if memory runs out. */
struct ws_pool *ws_pool_new(size_t keep);

/* Buffers that are still out stay valid. Accepts NULL. */
void ws_pool_free(struct ws_pool *pool);

/* Gives NULL if memory runs out. */
void *ws_buffer_take(struct ws_pool *pool, size_t bytes);

/* Accepts NULL. */
void ws_buffer_release(void *buffer);
