#include "load/window.h"

#include "contract/checked.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_SPILL_BYTES = 4096,
    FREE_SPILL_BYTES = 1 << 20 /* more than this is taken from the budget */
};

static int grow_spill(struct ws_window *window, size_t bytes, size_t wanted_bytes,
                      struct ws_error *err)
{
    if (bytes <= window->spill_bytes)
        return 0;
    /* Doubling, but not far past what was asked for unless the asking creeps up. */
    size_t capacity =
        ws_max(bytes, ws_min(2 * window->spill_bytes, wanted_bytes + wanted_bytes / 4));
    if (capacity > FREE_SPILL_BYTES) {
        int rc =
            window->budget->take(window->budget->context, capacity - window->charged_bytes, err);
        if (rc)
            return rc;
        window->charged_bytes = capacity;
    }
    uint8_t *spill = realloc(window->spill, capacity);
    if (!spill)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a record of %zu bytes", wanted_bytes);
    window->spill = spill;
    window->spill_bytes = capacity;
    return 0;
}

/* Points the stream at all that is left of the block, from `back_bytes` before its rest. */
static void show_block(struct ws_window *window, size_t back_bytes)
{
    window->stream.next = window->rest - back_bytes;
    window->stream.end = window->rest += window->rest_bytes;
    window->stream.end_offset += window->rest_bytes;
    window->rest_bytes = 0;
    window->spilled = false;
}

static void show_spill(struct ws_window *window, size_t bytes)
{
    window->stream.next = window->spill;
    window->stream.end = window->spill + bytes;
    window->spilled = true;
}

static int pull(struct ws_window *window, struct ws_error *err)
{
    const uint8_t *block = NULL;
    size_t bytes = 0;
    window->copied_bytes = 0;
    int rc = window->pull(window, &block, &bytes, err);
    if (!rc && bytes) {
        window->rest = block;
        window->rest_bytes = bytes;
    }
    return rc;
}

static int gather(struct ws_window *window, size_t bytes, struct ws_error *err)
{
    struct ws_stream *stream = &window->stream;
    size_t have = ws_stream_available(stream);
    int rc = window->spilled ? 0 : grow_spill(window, have, bytes, err);
    if (rc)
        return rc;
    if (stream->next != window->spill)
        memmove(window->spill, stream->next, have);
    show_spill(window, have);
    while (have < bytes) {
        rc = window->rest_bytes ? 0 : pull(window, err);
        if (rc || !window->rest_bytes)
            return rc;
        /* A little more than is needed, for readers that ask for one more byte at a time. */
        size_t part = ws_min(window->rest_bytes, ws_max(bytes - have, LEAST_SPILL_BYTES));
        rc = grow_spill(window, have + part, bytes, err);
        if (rc)
            return rc;
        memcpy(window->spill + have, window->rest, part);
        window->rest += part;
        window->rest_bytes -= part;
        window->copied_bytes += part;
        stream->end_offset += part;
        have += part;
        show_spill(window, have);
    }
    return 0;
}

static int fill(struct ws_stream *stream, size_t bytes, struct ws_error *err)
{
    struct ws_window *window = (struct ws_window *)stream;
    if (bytes > WS_MAX_PEEK_BYTES)
        return ws_fail(err, WS_LIMIT, "%zu bytes are needed in one piece; the limit is 1 GiB",
                       bytes);
    size_t have = ws_stream_available(stream);
    if (!have && !window->rest_bytes) {
        int rc = pull(window, err);
        if (rc || !window->rest_bytes)
            return rc;
    }
    if (window->rest_bytes && have <= window->copied_bytes)
        show_block(window, have);
    return ws_stream_available(stream) >= bytes ? 0 : gather(window, bytes, err);
}

void ws_window_init(struct ws_window *window,
                    int (*pull_block)(struct ws_window *, const uint8_t **, size_t *,
                                      struct ws_error *),
                    uint64_t size_bytes, const struct ws_budget *budget)
{
    static const uint8_t nothing[1];
    *window = (struct ws_window){
        .stream = {.next = nothing, .end = nothing, .size_bytes = size_bytes, .fill = fill},
        .pull = pull_block,
        .budget = budget};
}

void ws_window_clear(struct ws_window *window)
{
    free(window->spill);
    if (window->charged_bytes)
        window->budget->give_back(window->budget->context, window->charged_bytes);
}

static int pull_buffer(struct ws_window *window, const uint8_t **block, size_t *bytes,
                       struct ws_error *err)
{
    struct ws_buffered_window *source = (struct ws_buffered_window *)window;
    *block = source->buffer;
    return source->produce(source, source->buffer, source->pull_bytes, bytes, err);
}

static int read_into(struct ws_stream *stream, void *out, size_t bytes, size_t *got,
                     struct ws_error *err)
{
    struct ws_buffered_window *source = (struct ws_buffered_window *)stream;
    struct ws_window *window = &source->window;
    int rc = 0;
    *got = ws_min(bytes, window->rest_bytes);
    if (*got) {
        memcpy(out, window->rest, *got);
        window->rest += *got;
        window->rest_bytes -= *got;
    } else {
        rc = source->produce(source, out, bytes, got, err);
    }
    window->copied_bytes = 0;
    stream->end_offset += *got;
    return rc;
}

void ws_buffered_window_init(struct ws_buffered_window *source, uint64_t size_bytes,
                             const struct ws_budget *budget)
{
    ws_window_init(&source->window, pull_buffer, size_bytes, budget);
    source->window.stream.read_into = read_into;
    source->pull_bytes = sizeof source->buffer;
}
