#include "contract/checked.h"
#include "contract/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* Bytes at which UTF-8's rules change, so that short random strings meet every rule. */
static void fill_with_awkward_bytes(char *text, size_t bytes, unsigned *seed)
{
    static const uint8_t awkward[] = {0x01, 0x1B, 'a',  0x7F, 0x80, 0x8F, 0x90, 0x9E, 0x9F, 0xA0,
                                      0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5, 0xFF};
    for (size_t i = 0; i < bytes; i++)
        text[i] = (char)awkward[(size_t)rand_r(seed) % sizeof awkward];
    text[bytes] = 0;
}

static void test_validity_agrees_with_jansson(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (size_t round = 0; round < 200000; round++) {
        char text[48];
        size_t ascii = round % 37, bytes = ascii + 1 + round % 4;
        memset(text, 'x', ascii);
        fill_with_awkward_bytes(text + ascii, bytes - ascii, &seed);
        json_t *whole = json_stringn(text, bytes);
        size_t prefix = ws_utf8_prefix(text, bytes);
        assert_int_equal(prefix == bytes, whole != NULL);
        assert_true(prefix >= ascii);
        json_decref(whole);
    }
}

static void test_any_path_survives_json(void **state)
{
    (void)state;
    unsigned seed = 2;
    for (size_t round = 0; round < 50000; round++) {
        char path[12];
        fill_with_awkward_bytes(path, round % sizeof path, &seed);
        json_t *string = ws_json_from_bytes(path);
        size_t bytes = json_string_length(string);
        assert_int_equal(ws_utf8_prefix(json_string_value(string), bytes), bytes);
        char *back = ws_json_to_bytes(string);
        assert_string_equal(back, path);
        free(back);
        json_decref(string);
    }
}

static void test_only_stray_bytes_and_their_stand_ins_are_changed(void **state)
{
    (void)state;
    json_t *string = ws_json_from_bytes("é\xff\uF780");
    assert_string_equal(json_string_value(string), "é\uF7FF\uF7EF\uF79E\uF780");
    json_decref(string);
}

static void test_a_path_cannot_hold_a_nul(void **state)
{
    (void)state;
    json_t *string = json_stringn("a\0b", 3);
    assert_null(ws_json_to_bytes(string));
    assert_null(ws_json_to_bytes(json_null()));
    assert_null(ws_json_to_bytes(NULL));
    json_decref(string);
}

static void test_what_a_terminal_acts_on_is_escaped(void **state)
{
    (void)state;
    static const char text[] = "é\x1b[2J\n\0\x7f\xc2\x9b\xff";
    char out[64];
    assert_string_equal(ws_escape(text, sizeof text - 1, out, sizeof out),
                        "é\\x1b[2J\\x0a\\x00\\x7f\\xc2\\x9b\\xff");
    static const char reversing[] = {(char)0xE2, (char)0x80, (char)0xAE};
    assert_string_equal(ws_escape(reversing, 3, out, sizeof out), "\\xe2\\x80\\xae");
}

static void test_text_is_cut_between_characters(void **state)
{
    (void)state;
    static const char text[] = "aé\n€€€€";
    for (size_t room = 1; room < 24; room++) {
        char out[32];
        memset(out, '#', sizeof out);
        size_t bytes = strlen(ws_escape(text, sizeof text - 1, out, room));
        assert_true(bytes < room);
        assert_int_equal(out[room], '#');
        assert_int_equal(ws_utf8_prefix(out, bytes), bytes);
        assert_int_equal(strchr(out, '.') != NULL, room > 1 && room < 20);
    }
}

static void test_sizes_round_into_the_next_unit(void **state)
{
    (void)state;
    static const struct {
        uint64_t bytes;
        const char *text;
    } cases[] = {
        {0, "0 B"},         {999, "999 B"},         {1000, "1.0 kB"},       {999949, "999.9 kB"},
        {999999, "1.0 MB"}, {1400000000, "1.4 GB"}, {UINT64_MAX, "18.4 EB"}};
    char out[WS_SIZE_TEXT_BYTES];
    for (size_t i = 0; i < WS_COUNT_OF(cases); i++)
        assert_string_equal(ws_format_size(cases[i].bytes, out), cases[i].text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_validity_agrees_with_jansson),
        cmocka_unit_test(test_any_path_survives_json),
        cmocka_unit_test(test_only_stray_bytes_and_their_stand_ins_are_changed),
        cmocka_unit_test(test_a_path_cannot_hold_a_nul),
        cmocka_unit_test(test_what_a_terminal_acts_on_is_escaped),
        cmocka_unit_test(test_text_is_cut_between_characters),
        cmocka_unit_test(test_sizes_round_into_the_next_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
