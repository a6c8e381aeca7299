/* A stream gives the same bytes however its source is cut and however it is read. */
#include "contract/checked.h"
#include "load/inflate.h"
#include "load/window.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <zlib.h>

enum {
    DATA_BYTES = 3 << 20
};

static uint8_t data[DATA_BYTES];
static uint64_t taken_bytes;
static uint64_t limit_bytes;
static unsigned seed;

static size_t up_to(size_t most)
{
    return 1 + (size_t)rand_r(&seed) % most;
}

static int take(void *context, uint64_t bytes, struct ws_error *err)
{
    (void)context;
    if (taken_bytes + bytes > limit_bytes)
        return ws_fail(err, WS_NO_MEMORY, "past the budget");
    taken_bytes += bytes;
    return 0;
}

static void give_back(void *context, uint64_t bytes)
{
    (void)context;
    taken_bytes -= bytes;
}

static const struct ws_job_hooks hooks = {.budget = {take, give_back, NULL, 0}};

struct source {
    struct ws_buffered_window buffered;
    const uint8_t *next;
    size_t left_bytes;
    size_t most_bytes;
};

static int produce(struct ws_buffered_window *buffered, void *out, size_t bytes, size_t *got,
                   struct ws_error *err)
{
    (void)err;
    struct source *source = (struct source *)buffered;
    *got = ws_min(ws_min(bytes, source->left_bytes), up_to(source->most_bytes));
    memcpy(out, source->next, *got);
    source->next += *got;
    source->left_bytes -= *got;
    return 0;
}

static struct ws_stream *open_source(const uint8_t *bytes, size_t size, size_t most_bytes)
{
    static struct source source;
    ws_buffered_window_init(&source.buffered, size, &hooks.budget);
    source.buffered.produce = produce;
    source.next = bytes;
    source.left_bytes = size;
    source.most_bytes = most_bytes;
    return &source.buffered.window.stream;
}

static void read_at_random(struct ws_stream *stream, size_t size)
{
    static uint8_t copy[1 << 17];
    struct ws_error err;
    for (size_t at = 0; at < size;) {
        size_t bytes = up_to((size_t)1 << up_to(17));
        size_t got;
        if (up_to(2) == 1) {
            assert_int_equal(ws_stream_read(stream, copy, bytes, &got, &err), 0);
            assert_int_equal(got, ws_min(bytes, size - at));
            assert_int_equal(memcmp(copy, data + at, got), 0);
        } else {
            assert_int_equal(ws_stream_peek(stream, bytes, &err), 0);
            assert_in_range(ws_stream_available(stream), ws_min(bytes, size - at), size - at);
            assert_int_equal(memcmp(stream->next, data + at, ws_stream_available(stream)), 0);
            got = up_to(ws_min(bytes, size - at));
            stream->next += got;
        }
        at += got;
        assert_int_equal(ws_stream_offset(stream), at);
    }
    assert_int_equal(ws_stream_peek(stream, 1, &err), 0);
    assert_int_equal(ws_stream_available(stream), 0);
}

static void test_any_reads_of_any_blocks_give_the_bytes_in_order(void **state)
{
    (void)state;
    for (size_t most_bytes = 1; most_bytes < DATA_BYTES; most_bytes *= 3) {
        size_t size = ws_min(DATA_BYTES, 20000 * most_bytes);
        struct ws_stream *stream = open_source(data, size, most_bytes);
        read_at_random(stream, size);
        ws_window_clear((struct ws_window *)stream);
    }
}

static void test_a_large_peek_is_charged_only_as_bytes_arrive(void **state)
{
    (void)state;
    struct ws_error err;
    struct ws_stream *stream = open_source(data, DATA_BYTES, DATA_BYTES);
    limit_bytes = 2 * (uint64_t)DATA_BYTES;
    assert_int_equal(ws_stream_peek(stream, WS_MAX_PEEK_BYTES, &err), 0);
    assert_int_equal(ws_stream_available(stream), DATA_BYTES);
    assert_true(taken_bytes >= DATA_BYTES);
    ws_window_clear((struct ws_window *)stream);

    stream = open_source(data, DATA_BYTES, DATA_BYTES);
    limit_bytes = DATA_BYTES - 1;
    assert_int_equal(ws_stream_peek(stream, DATA_BYTES, &err), WS_NO_MEMORY);
    ws_window_clear((struct ws_window *)stream);
    assert_int_equal(taken_bytes, 0);
}

/* With every optional part of a header, some longer than what the reader looks ahead. */
static size_t write_member(const uint8_t *from, size_t bytes, uint8_t *out)
{
    static Bytef name[3000];
    memset(name, 'n', sizeof name - 1);
    gz_header header = {.extra = up_to(2) == 1 ? data : NULL,
                        .extra_len = (uInt)up_to(3000),
                        .name = up_to(2) == 1 ? name + up_to(2999) : NULL,
                        .comment = up_to(2) == 1 ? name + up_to(2999) : NULL,
                        .hcrc = up_to(2) == 1};
    z_stream zlib = {.next_in = (Bytef *)from, .avail_in = (uInt)bytes, .avail_out = 1 << 17};
    zlib.next_out = out;
    assert_int_equal(deflateInit2(&zlib, (int)up_to(4) - 1, Z_DEFLATED, 15 + 16, 8, 0), Z_OK);
    assert_int_equal(deflateSetHeader(&zlib, &header), Z_OK);
    assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    deflateEnd(&zlib);
    return zlib.total_out;
}

static void test_gzip_members_inflate_wherever_their_bytes_are_cut(void **state)
{
    (void)state;
    static uint8_t packed[2 * DATA_BYTES];
    size_t packed_bytes = 0;
    size_t size = 0;
    for (int member = 0; member < 100; member++) {
        size_t bytes = up_to((size_t)1 << up_to(16)) - 1;
        packed_bytes += write_member(data + size, bytes, packed + packed_bytes);
        size += bytes;
    }
    struct ws_run run = {.hooks = &hooks, .stop_at = UINT64_MAX};
    for (size_t most_bytes = 2; most_bytes < DATA_BYTES; most_bytes *= 5) {
        struct ws_error err;
        struct ws_stream *inflated;
        struct ws_stream *source = open_source(packed, packed_bytes, most_bytes);
        assert_int_equal(ws_inflate_if_needed(source, &run, 0, &inflated, &err), 0);
        assert_non_null(inflated);
        read_at_random(inflated, size);
        ws_inflate_close(inflated);
        ws_window_clear((struct ws_window *)source);
    }
}

int main(void)
{
    for (size_t i = 0; i < DATA_BYTES; i++)
        data[i] = (uint8_t)up_to(up_to(20));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_reads_of_any_blocks_give_the_bytes_in_order),
        cmocka_unit_test(test_a_large_peek_is_charged_only_as_bytes_arrive),
        cmocka_unit_test(test_gzip_members_inflate_wherever_their_bytes_are_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
