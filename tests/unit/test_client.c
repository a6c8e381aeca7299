/* The functions of warmset.h that talk to the server, against the warmsetd of this build. */
#include "core/request.h"
#include "warmset.h"

#include <ftw.h>
#include <jansson.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static char folder[] = "/tmp/warmset-test-XXXXXX";
static const char *const paths[] = {"tokens.bin"};
static const uint16_t tokens[] = {5, 6, 7};
static struct ws_client *client;
static struct ws_error err;

static int start(void **state)
{
    (void)state;
    char self[PATH_MAX], server[PATH_MAX + 32];
    if (!realpath("/proc/self/exe", self) || !mkdtemp(folder) || chdir(folder))
        return -1;
    *strrchr(self, '/') = 0;
    snprintf(server, sizeof server, "%s/../bin/warmsetd", self);
    setenv("WARMSET_SERVER", server, 1);
    FILE *file = fopen(paths[0], "we");
    if (!file)
        return -1;
    fwrite(tokens, sizeof tokens, 1, file);
    return fclose(file) || ws_connect("socket", &client, &err);
}

static int stop_server(void)
{
    struct ws_message reply;
    int rc = ws_request_run(&(struct ws_request){.socket_path = "socket", .await_close = true},
                            json_pack("{ss}", "op", "stop"), &reply, &err);
    ws_message_clear(&reply);
    return rc;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

static int finish(void **state)
{
    (void)state;
    ws_disconnect(client);
    int rc = stop_server();
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return rc;
}

static struct ws_dataset *load(void)
{
    struct ws_dataset *dataset = NULL;
    const char *options = "{\"name\": \"tokens\", \"dtype\": \"uint16\", \"columns\": null}";
    if (ws_load(client, paths, 1, options, &dataset, &err))
        fail_msg("%s", err.message);
    return dataset;
}

static void check_and_close(struct ws_dataset *dataset)
{
    assert_memory_equal(ws_column_values(ws_dataset_column(dataset, 0)), tokens, sizeof tokens);
    ws_dataset_close(dataset);
}

static void test_a_load_is_listed_attached_and_dropped(void **state)
{
    (void)state;
    struct ws_dataset *dataset;
    char *json;
    check_and_close(load());
    assert_int_equal(ws_list(client, &json, &err), 0);
    assert_non_null(strstr(json, "\"name\": \"tokens\""));
    free(json);
    assert_int_equal(ws_attach(client, "tokens", &dataset, &err), 0);
    assert_int_equal(ws_drop(client, "tokens", &err), 0);
    check_and_close(dataset);
    assert_int_equal(ws_attach(client, "tokens", &dataset, &err), WS_NO_DATASET);
    assert_int_equal(ws_drop(client, "tokens", &err), WS_NO_DATASET);
}

static void test_wrong_arguments_are_named(void **state)
{
    (void)state;
    static const struct {
        const char *path, *options, *words;
        int code;
    } cases[] = {{"tokens.bin", "{", "JSON", WS_INVALID},
                 {"tokens.bin", "[]", "JSON", WS_INVALID},
                 {"tokens.bin", "{\"colums\": []}", "colums", WS_INVALID},
                 {"tokens.bin", "{\"labels\": \"a.csv\"}", "labels", WS_NEEDS_PYTHON},
                 {"gs://bucket/a", NULL, "URL", WS_NEEDS_PYTHON},
                 {"", NULL, "empty", WS_INVALID},
                 {"absent.npy", NULL, "absent.npy", WS_NOT_FOUND},
                 {0}};
    for (size_t i = 0; cases[i].path; i++) {
        struct ws_dataset *dataset = NULL;
        assert_int_equal(ws_load(client, &cases[i].path, 1, cases[i].options, &dataset, &err),
                         cases[i].code);
        assert_non_null(strstr(err.message, cases[i].words));
        assert_null(dataset);
    }
}

static void test_parent_and_child_share_a_client(void **state)
{
    (void)state;
    check_and_close(load());
    pid_t child = fork();
    int wrong = 0, status;
    for (int i = 0; i < 50; i++) {
        struct ws_dataset *dataset = NULL;
        wrong |= ws_attach(client, child ? "tokens" : "absent", &dataset, &err) !=
                 (child ? WS_OK : WS_NO_DATASET);
        ws_dataset_close(dataset);
    }
    if (!child)
        _exit(wrong);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_false(wrong || status);
}

static void test_a_client_outlives_its_server(void **state)
{
    (void)state;
    struct ws_dataset *before = load();
    assert_int_equal(stop_server(), 0);
    check_and_close(load());
    check_and_close(before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_load_is_listed_attached_and_dropped),
        cmocka_unit_test(test_wrong_arguments_are_named),
        cmocka_unit_test(test_parent_and_child_share_a_client),
        cmocka_unit_test(test_a_client_outlives_its_server),
    };
    return cmocka_run_group_tests(tests, start, finish);
}
