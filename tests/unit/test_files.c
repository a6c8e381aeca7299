/* tests/python/test_finding_files.py has the cases that need a tree of files. */
#include "contract/braces.h"
#include "contract/checked.h"
#include "contract/files.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static int sign(int value)
{
    return (value > 0) - (value < 0);
}

static void test_numbers_sort_by_value_and_folders_stay_together(void **state)
{
    (void)state;
    static const char *const sorted[] = {"",
                                         "0",
                                         "00",
                                         "01",
                                         "1",
                                         "2",
                                         "10",
                                         "99999999999999999999",
                                         "100000000000000000000",
                                         "a",
                                         "a/2",
                                         "a/10",
                                         "a b",
                                         "a.b",
                                         "a1b",
                                         "a01c",
                                         "a19",
                                         "a100",
                                         "b",
                                         "é"};
    for (int i = 0; i < (int)WS_COUNT_OF(sorted); i++)
        for (int j = 0; j < (int)WS_COUNT_OF(sorted); j++)
            assert_int_equal(sign(ws_natural_compare(sorted[i], sorted[j])), sign(i - j));
}

static int compare_names(const void *a, const void *b)
{
    return ws_natural_compare(a, b);
}

static void test_the_order_is_total(void **state)
{
    (void)state;
    static char names[600][7];
    unsigned seed = 3;
    for (size_t i = 0; i < WS_COUNT_OF(names); i++)
        for (size_t at = 0; at < i % sizeof names[0]; at++)
            names[i][at] = "0019a/."[rand_r(&seed) % 7];
    qsort(names, WS_COUNT_OF(names), sizeof names[0], compare_names);
    for (size_t i = 0; i < WS_COUNT_OF(names); i++)
        for (size_t j = i; j < WS_COUNT_OF(names); j++)
            assert_int_equal(sign(ws_natural_compare(names[i], names[j])),
                             strcmp(names[i], names[j]) ? -1 : 0);
}

static void test_braces_give_their_alternatives(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"a{8..10}", "8|9|10|"},
                                           {"{08..10}", "08|09|10|"},
                                           {"{2..0}", "2|1|0|"},
                                           {"{a,,b}c", "a||b|"},
                                           {"{a,{b,c}}", "a|{b,c}|"},
                                           {"{x}{a,b}", "a|b|"},
                                           {"{a,b", ""},
                                           {"\\{a,b}", ""},
                                           {"{1..}", ""},
                                           {"{}", ""},
                                           {"{0..9999999999999999999}", ""}};
    for (size_t i = 0; i < WS_COUNT_OF(cases); i++) {
        char all[64] = "";
        struct ws_braces group;
        bool found = ws_braces_find(cases[i][0], &group);
        for (size_t n = 0, used = 0; found && n < group.count; n++) {
            used += ws_braces_next(&group, all + used, sizeof all - used);
            all[used++] = '|';
        }
        assert_string_equal(all, cases[i][1]);
    }
}

static void test_a_rewritten_or_removed_file_is_noticed(void **state)
{
    (void)state;
    char path[] = "/tmp/warmset-test-XXXXXX";
    int fd = mkostemp(path, O_CLOEXEC);
    struct ws_files files = {0};
    struct ws_error err;
    assert_int_equal(write(fd, "abc", 3), 3);
    assert_int_equal(ws_files_add(&files, path, &err), 0);
    assert_int_equal(files.items[0].bytes, 3);
    assert_int_equal(ws_file_check_unchanged(&files.items[0], &err), 0);

    assert_int_equal(write(fd, "d", 1), 1);
    assert_int_equal(ws_file_check_unchanged(&files.items[0], &err), WS_CHANGED);
    unlink(path);
    assert_int_equal(ws_file_check_unchanged(&files.items[0], &err), WS_CHANGED);
    assert_non_null(strstr(err.message, "was removed"));
    assert_int_equal(ws_files_add(&files, path, &err), WS_NOT_FOUND);
    assert_int_equal(files.count, 1);
    ws_files_clear(&files);
    close(fd);
}

static void test_a_relative_pattern_is_refused(void **state)
{
    (void)state;
    struct ws_files files = {0};
    struct ws_error err;
    atomic_bool stop = false;
    assert_int_equal(ws_files_find(&files, (const char *[]){"*"}, 1, &stop, &err), WS_INVALID);
}

static void test_a_search_can_be_stopped(void **state)
{
    (void)state;
    static const char *const patterns[] = {"/proc/self/exe", "/proc/self/task/*/comm"};
    for (size_t i = 0; i < WS_COUNT_OF(patterns); i++) {
        struct ws_files files = {0};
        struct ws_error err;
        atomic_bool stop = true;
        assert_int_equal(ws_files_find(&files, patterns + i, 1, &stop, &err), WS_CANCELLED);
        assert_int_equal(files.count, 0);
        stop = false;
        assert_int_equal(ws_files_find(&files, patterns + i, 1, &stop, &err), 0);
        ws_files_clear(&files);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_numbers_sort_by_value_and_folders_stay_together),
        cmocka_unit_test(test_the_order_is_total),
        cmocka_unit_test(test_braces_give_their_alternatives),
        cmocka_unit_test(test_a_rewritten_or_removed_file_is_noticed),
        cmocka_unit_test(test_a_relative_pattern_is_refused),
        cmocka_unit_test(test_a_search_can_be_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
