/* The chunks stream: what a sound one gives, and that every other is refused. */
#include "formats/table.h"
#include "support/store_rig.h"

#include <stdio.h>
#include <string.h>

/* A stream in memory that hands over as little as it may. */
struct source {
    struct ws_stream stream;
    uint8_t bytes[1 << 16];
    size_t size;
    size_t read_directly;
};

static struct source source;

static int fill(struct ws_stream *stream, size_t bytes, struct ws_error *err)
{
    (void)err;
    uint64_t offset = ws_stream_offset(stream);
    stream->end_offset = ws_min(offset + bytes, source.size);
    stream->next = source.bytes + offset;
    stream->end = source.bytes + stream->end_offset;
    return 0;
}

static int read_into(struct ws_stream *stream, void *out, size_t bytes, size_t *got,
                     struct ws_error *err)
{
    (void)err;
    *got = ws_min(bytes, source.size - stream->end_offset);
    memcpy(out, source.bytes + stream->end_offset, *got);
    stream->end_offset += *got;
    source.read_directly += *got;
    return 0;
}

static void put(const void *data, size_t bytes)
{
    memcpy(source.bytes + source.size, data, bytes);
    source.size += bytes;
}

#define LENGTHS(...) put((int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

/* Single quotes stand for double ones. */
static void put_header(int64_t rows, const char *columns)
{
    char text[1024];
    uint32_t bytes = (uint32_t)snprintf(text, sizeof text, "{'rows':%lld,'columns':[%s]}",
                                        (long long)rows, columns);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    put(&bytes, sizeof bytes);
    put(text, bytes);
}

static void put_end(void)
{
    put(&(uint32_t){0}, sizeof(uint32_t));
}

/* Opens the rig, and seals it if the stream is sound. */
static int parse(struct rig *rig)
{
    source.stream = (struct ws_stream){
        .next = source.bytes, .end = source.bytes, .fill = fill, .read_into = read_into};
    struct ws_shard shard = {.path = "made", .stream = &source.stream};
    struct ws_piece *piece;
    uint64_t rows;
    assert_ok(rig, rig_open(rig));
    assert_ok(rig, ws_piece_open(rig->table, 0, shard.path, &piece, &rig->err));
    int rc = ws_format_chunks.parse(NULL, &shard, piece, &rows, &rig->err);
    if (rc) {
        ws_piece_discard(piece);
        return rc;
    }
    rc = ws_piece_finish(piece, rows, &rig->err);
    return rc ? rc : rig_finish(rig);
}

static void check_refused(int code, const char *text)
{
    struct rig rig = {0};
    assert_fails(&rig, parse(&rig), code, text);
    rig_close(&rig);
    source.size = 0;
}

#define X_OF(bytes) "{'name':'x','dtype':'uint8','shape':[2],'value_bytes':" #bytes "}"
#define WORDS_OF(counts, bytes)                                                                    \
    "{'name':'words','dtype':'text','depth':1,'counts':[" counts "],'value_bytes':" #bytes "}"

static void put_two_chunks(void)
{
    put_header(0, "{'name':'other','dtype':'bool','value_bytes':0}");
    put_header(2, X_OF(4) "," WORDS_OF("2,3", 4));
    put("abcd", 4);
    LENGTHS(0, 3, 1, 0, 3);
    put("efgh", 4);
    put_header(1, WORDS_OF("1,1", 2) "," X_OF(2));
    LENGTHS(1, 2);
    put("ijkl", 4);
    put_end();
}

static void test_chunks_are_joined_by_column_name(void **state)
{
    (void)state;
    struct rig rig = {0};
    put_two_chunks();
    assert_ok(&rig, parse(&rig));
    assert_int_equal(rig_column_count(&rig), 2);
    rig_check_range(&rig, rig_column(&rig, "x", "uint8[2]")->values, "abcdkl", 6);
    const struct ws_layout_column *words = rig_column(&rig, "words", "text[*]");
    assert_holds(&rig, words->offsets[0], int64_t, 0, 0, 3, 4);
    assert_holds(&rig, words->offsets[1], int64_t, 0, 1, 1, 4, 6);
    rig_check_range(&rig, words->values, "efghij", 6);
    rig_close(&rig);
}

static void test_unwanted_columns_are_passed_over(void **state)
{
    (void)state;
    struct rig rig = {.options = {.columns = (const char *[]){"x"}, .column_count = 1}};
    put_two_chunks();
    assert_ok(&rig, parse(&rig));
    assert_int_equal(rig_column_count(&rig), 1);
    rig_check_range(&rig, rig_column(&rig, "x", "uint8[2]")->values, "abcdkl", 6);
    rig_close(&rig);
}

static void test_values_are_read_straight_to_their_place(void **state)
{
    (void)state;
    struct rig rig = {0};
    put_header(20000, X_OF(40000));
    source.size += 40000;
    put_end();
    assert_ok(&rig, parse(&rig));
    assert_int_equal(source.read_directly, 40000);
    rig_close(&rig);
}

static void test_a_lone_empty_chunk_gives_the_schema(void **state)
{
    (void)state;
    struct rig rig = {0};
    put_header(0, X_OF(0));
    put_end();
    assert_ok(&rig, parse(&rig));
    rig_column(&rig, "x", "uint8[2]");
    rig_close(&rig);
}

static void test_empty_lists_take_the_type_of_other_chunks(void **state)
{
    (void)state;
    const char *empty =
        "{'name':'x','dtype':'float64','depth':1,'flags':9,'counts':[1],'value_bytes':0}";
    struct rig rig = {0};
    put_header(1, empty);
    LENGTHS(0);
    put_header(2, X_OF(4));
    put("abcd", 4);
    put_header(1, empty);
    LENGTHS(0);
    put_end();
    assert_ok(&rig, parse(&rig));
    assert_holds(&rig, rig_column(&rig, "x", "uint8[*]")->offsets[0], int64_t, 0, 0, 2, 4, 4);
    rig_close(&rig);
}

static void test_a_stream_cut_anywhere_is_refused(void **state)
{
    (void)state;
    put_two_chunks();
    size_t size = source.size;
    for (size_t cut = 0; cut < size; cut++) {
        source.size = cut;
        check_refused(WS_BAD_DATA, "ends early");
    }
    source.size = size + 1;
    check_refused(WS_BAD_DATA, "follow the last chunk");
}

static void test_impossible_lengths_are_refused(void **state)
{
    (void)state;
    put_header(2, WORDS_OF("2,0", 0));
    LENGTHS(1, -1);
    check_refused(WS_BAD_DATA, "list 1 of level 0 has the impossible length -1");
    put_header(3, WORDS_OF("3,0", 0));
    LENGTHS(INT64_MAX, INT64_MAX, 2);
    check_refused(WS_BAD_DATA, "list 2 of level 0");
    put_header(1, WORDS_OF("1,2", 0));
    LENGTHS(1, 0, 0);
    check_refused(WS_BAD_DATA, "level 1 has 2 lists");
}

static void test_bad_headers_are_refused(void **state)
{
    (void)state;
    static const struct {
        const char *columns;
        int code;
        const char *text;
    } cases[] = {
        {X_OF(3), WS_BAD_DATA, "3 bytes of values"},
        {X_OF(-2), WS_BAD_DATA, "\"value_bytes\""},
        {X_OF(2) "," X_OF(2), WS_SCHEMA, "two columns"},
        {WORDS_OF("1", 0), WS_BAD_DATA, "\"counts\""},
        {"{", WS_BAD_DATA, "JSON"},
        {"7", WS_BAD_DATA, "\"name\""},
        {"{'name':'x','dtype':'object'}", WS_INVALID, "object"},
        {"{'name':'x','dtype':'int8','shape':[-1]}", WS_BAD_DATA, "\"shape\""},
        {"{'name':'x','dtype':'int8','flags':16}", WS_BAD_DATA, "\"flags\""},
        {"{'name':'x','dtype':'int8','depth':4294967296}", WS_LIMIT, "nest"},
        {"{'name':'x','dtype':'int8','shape':[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}", WS_LIMIT,
         "17 axes"},
    };
    for (size_t i = 0; i < WS_COUNT_OF(cases); i++) {
        put_header(1, cases[i].columns);
        put("abcd", 4);
        check_refused(cases[i].code, cases[i].text);
    }
    put_header(-1, "");
    check_refused(WS_BAD_DATA, "\"rows\"");
    put(&(uint32_t){UINT32_MAX}, sizeof(uint32_t));
    check_refused(WS_LIMIT, "32 MiB");
}

static void test_chunks_must_agree(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "it has no column \"x\""},
        {"{'name':'y','dtype':'bool','value_bytes':1}", "earlier chunks do not have it"},
        {"{'name':'x','dtype':'int16','value_bytes':2}",
         "chunk 1 (from row 1): column \"x\": rows are int16, but earlier chunks have uint8[2]"},
    };
    for (size_t i = 0; i < WS_COUNT_OF(cases); i++) {
        put_header(1, X_OF(2));
        put("ab", 2);
        put_header(1, cases[i][0]);
        check_refused(WS_SCHEMA, cases[i][1]);
    }
}

static int set_up(void **state)
{
    (void)state;
    source.size = source.read_directly = 0;
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_chunks_are_joined_by_column_name, set_up),
        cmocka_unit_test_setup(test_unwanted_columns_are_passed_over, set_up),
        cmocka_unit_test_setup(test_values_are_read_straight_to_their_place, set_up),
        cmocka_unit_test_setup(test_a_lone_empty_chunk_gives_the_schema, set_up),
        cmocka_unit_test_setup(test_empty_lists_take_the_type_of_other_chunks, set_up),
        cmocka_unit_test_setup(test_a_stream_cut_anywhere_is_refused, set_up),
        cmocka_unit_test_setup(test_impossible_lengths_are_refused, set_up),
        cmocka_unit_test_setup(test_bad_headers_are_refused, set_up),
        cmocka_unit_test_setup(test_chunks_must_agree, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
