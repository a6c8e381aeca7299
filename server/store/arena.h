/* A jemalloc arena whose memory is a memfd. It hands out address space and touches none of it.
 * One thread allocates at a time. */
#pragma once
#include "store/pages.h"

struct ws_arena;

WS_MUST_CHECK int ws_arena_new(const struct ws_pages *pages, struct ws_arena **out,
                               struct ws_error *err);
void ws_arena_free(struct ws_arena *arena);

/* Borrowed. */
int ws_arena_fd(const struct ws_arena *arena);

/* The first page of the file, which is never handed out. */
uint8_t *ws_arena_header(const struct ws_arena *arena);

/* The address and the file offset agree modulo the size of a huge page. */
WS_MUST_CHECK int ws_arena_allocate(struct ws_arena *arena, uint64_t bytes, size_t alignment,
                                    uint8_t **address, uint64_t *offset, struct ws_error *err);

/* The same for a column that will fill only the start of its range. Such ranges go to the end of
 * the file, so that sealing can cut off the unused part of the last. */
WS_MUST_CHECK int ws_arena_reserve(struct ws_arena *arena, uint64_t bytes, uint8_t **address,
                                   uint64_t *offset, struct ws_error *err);

/* Zeroes a range and frees its whole pages. False where the kernel cannot. */
bool ws_arena_punch(struct ws_arena *arena, uint64_t offset, uint64_t bytes);

WS_MUST_CHECK int ws_arena_open_read_only(const struct ws_arena *arena, int *fd,
                                          struct ws_error *err);

/* Ends every address, cuts the file to `size_bytes` and seals it. The caller owns `*fd`. */
WS_MUST_CHECK int ws_arena_seal(struct ws_arena *arena, uint64_t size_bytes, int *fd,
                                struct ws_error *err);
