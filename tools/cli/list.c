/* warmset ls and info */
#include "cli/commands.h"
#include "cli/output.h"
#include "contract/checked.h"
#include "contract/text.h"
#include "core/dataset.h"
#include "core/request.h"

#include <string.h>

enum {
    WIDEST_NAME = 48, /* a longer one pushes only its own line out */
    PIDS_LISTED = 8
};

static void pad(size_t used, size_t width)
{
    printf("%*s", used < width ? (int)(width - used) : 0, "");
}

static size_t widest_name(const json_t *list, size_t width)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        width = ws_max(width, print_string(NULL, json_object_get(json_array_get(list, i), "name")));
    return ws_min(width, WIDEST_NAME);
}

static void print_state(const json_t *dataset, size_t most_pids)
{
    const json_t *pids = json_object_get(dataset, "attached");
    size_t count = json_array_size(pids);
    printf("%s%s%s", get_flag(dataset, "dropped") ? "dropped, " : "",
           get_flag(dataset, "temporary") ? "temporary, " : "",
           get_flag(dataset, "pinned") ? "pinned, " : "");
    if (count)
        fputs("attached by", stdout);
    else
        printf("idle for %s", duration_of(get_real(dataset, "idle_seconds")).text);
    for (size_t i = 0; i < ws_min(count, most_pids); i++)
        printf(" %" JSON_INTEGER_FORMAT, json_integer_value(json_array_get(pids, i)));
    if (count > most_pids)
        printf(" and %zu more", count - most_pids);
    putchar('\n');
}

/* Several names may stand for one copy, which is counted at the first. */
static struct phrase memory_of(const json_t *datasets, size_t index)
{
    const json_t *dataset = json_array_get(datasets, index);
    for (size_t i = 0; i < index; i++)
        if (json_equal(json_object_get(json_array_get(datasets, i), "id"),
                       json_object_get(dataset, "id")))
            return (struct phrase){"shared"};
    return size_of(get_count(dataset, "bytes"));
}

static void print_table(const json_t *datasets, const json_t *loads)
{
    size_t width = widest_name(loads, widest_name(datasets, strlen("NAME"))), i;
    const json_t *item;
    printf("%-*s  %14s  %9s  %s\n", (int)width, "NAME", "ROWS", "MEMORY", "STATE");
    json_array_foreach (datasets, i, item) {
        pad(print_string(stdout, json_object_get(item, "name")), width);
        printf("  %14s  %9s  ", number_of(get_count(item, "rows")).text,
               memory_of(datasets, i).text);
        print_state(item, PIDS_LISTED);
    }
    json_array_foreach (loads, i, item) {
        pad(print_string(stdout, json_object_get(item, "name")), width);
        printf("  %14s  %9s  loading: %s\n", "-", "-",
               progress_of(item, get_real(item, "seconds")).text);
    }
}

static void print_list(const json_t *list)
{
    const json_t *server = json_object_get(list, "server");
    const json_t *datasets = json_object_get(list, "datasets");
    const json_t *loads = json_object_get(list, "loads");
    if (!json_is_object(server)) {
        puts("No server is running. `warmset load PATH` starts one.");
        return;
    }
    if (json_array_size(datasets) || json_array_size(loads))
        print_table(datasets, loads);
    else
        puts("No datasets.");
    printf("\nMemory: %s used and %s free, of a budget of %s. The server is process %d.\n",
           size_of(get_count(server, "used_bytes")).text,
           size_of(get_count(server, "free_bytes")).text,
           size_of(get_count(server, "budget_bytes")).text, (int)get_count(server, "pid"));
    const char *version = json_string_value(json_object_get(server, "version"));
    if (version && strcmp(version, WS_VERSION) != 0) {
        fputs("It runs version ", stdout);
        print_text(stdout, version);
        puts("; `warmset restart` moves it to " WS_VERSION " and keeps the datasets.");
    }
}

int run_ls(const struct arguments *arguments, struct ws_error *err)
{
    json_t *list;
    int rc = ws_request_list(NULL, &list, err);
    if (rc)
        return rc;
    (arguments->flags[FLAG_JSON] ? print_report : print_list)(list);
    json_decref(list);
    return 0;
}

static uint64_t column_bytes(const struct ws_column *column)
{
    uint64_t count = column->rows, bytes = 0;
    for (unsigned level = 0; level < ws_type_levels(&column->type); level++) {
        bytes += (count + 1) * sizeof(int64_t);
        count = (uint64_t)column->offsets[level][count];
    }
    return bytes + count * ws_type_value_bytes(&column->type);
}

static json_t *describe_column(const struct ws_column *column)
{
    const struct ws_type *type = &column->type;
    char text[WS_TYPE_TEXT_BYTES];
    json_t *shape = json_array();
    for (uint32_t i = 0; i < type->ndim; i++)
        json_array_append_new(shape, json_integer((json_int_t)type->shape[i]));
    const char *kind = type->depth ? "ragged" : ws_type_is_bytes(type) ? type->dtype : "fixed";
    return json_pack("{so ss ss ss so si sI}", "name", ws_json_from_bytes(column->name), "type",
                     ws_type_describe(type, text), "kind", kind, "dtype", type->dtype, "shape",
                     shape, "depth", (int)type->depth, "bytes", (json_int_t)column_bytes(column));
}

/* The columns are written only in the dataset itself. */
int attach_named(const char *name, struct ws_dataset **out, struct ws_error *err)
{
    struct ws_message reply;
    int rc = ws_request_named(NULL, "attach", name, &reply, err);
    return rc ? rc : ws_request_open_dataset(&reply, out, err);
}

static int add_schema(json_t *info, const char *name, struct ws_error *err)
{
    struct ws_dataset *dataset;
    int rc = attach_named(name, &dataset, err);
    if (rc)
        return rc;
    json_t *schema = json_array();
    for (size_t i = 0; i < ws_dataset_column_count(dataset); i++)
        rc |= json_array_append_new(schema, describe_column(ws_dataset_column(dataset, i)));
    ws_dataset_close(dataset);
    rc |= json_object_set_new(info, "schema", schema);
    return rc ? ws_fail(err, WS_NO_MEMORY, "no memory left for the list of columns") : 0;
}

static void print_label(const char *label)
{
    printf("%-12s", label);
}

static void print_field(const char *label, const json_t *string)
{
    print_label(label);
    print_string(stdout, string);
    putchar('\n');
}

static void print_reading(const json_t *info)
{
    uint64_t bytes = get_count(info, "bytes"), read_bytes = get_count(info, "read_bytes");
    uint64_t huge_bytes = ws_min(get_count(info, "huge_page_bytes"), bytes);
    double seconds = get_real(info, "load_seconds");
    const char *io = json_string_value(json_object_get(info, "io"));
    print_label("reader");
    if (io && strcmp(io, "feed") == 0) {
        puts("fed by a client");
    } else {
        print_text(stdout, io ? io : "-");
        puts(get_flag(info, "direct") ? ", direct" : ", through the page cache");
    }
    print_label("read");
    printf("%s in %s", size_of(read_bytes).text, duration_of(seconds).text);
    if (seconds > 0)
        printf(" (%s/s)", size_of((uint64_t)((double)read_bytes / seconds)).text);
    putchar('\n');
    print_label("huge pages");
    printf("%s (%.0f%%)\n", size_of(huge_bytes).text,
           bytes ? 100 * (double)huge_bytes / (double)bytes : 0);
}

static void print_info(const json_t *info)
{
    size_t i;
    const json_t *item, *schema = json_object_get(info, "schema");
    print_field("name", json_object_get(info, "name"));
    print_label("size");
    printf("%s from %s, %s\n", count_of(get_count(info, "rows"), "row").text,
           count_of(get_count(info, "shard_count"), "shard").text,
           size_of(get_count(info, "bytes")).text);
    print_label("state");
    print_state(info, SIZE_MAX);
    json_array_foreach (json_object_get(info, "paths"), i, item)
        print_field(i ? "" : "paths", item);
    print_field("format", json_object_get(info, "format"));
    print_reading(info);
    json_array_foreach (json_object_get(info, "skipped"), i, item) {
        print_label(i ? "" : "skipped");
        print_skipped(stdout, item);
    }
    size_t width = widest_name(schema, strlen("COLUMN"));
    printf("\n%-*s  %9s  %s\n", (int)width, "COLUMN", "MEMORY", "TYPE");
    json_array_foreach (schema, i, item) {
        pad(print_string(stdout, json_object_get(item, "name")), width);
        printf("  %9s  ", size_of(get_count(item, "bytes")).text);
        print_string(stdout, json_object_get(item, "type"));
        putchar('\n');
    }
}

int run_info(const struct arguments *arguments, struct ws_error *err)
{
    struct ws_message reply;
    int rc = ws_request_named(NULL, "info", arguments->operands[0], &reply, err);
    if (rc)
        return rc;
    json_t *info = json_object_get(reply.body, "dataset");
    rc = add_schema(info, arguments->operands[0], err);
    if (!rc)
        (arguments->flags[FLAG_JSON] ? print_report : print_info)(info);
    ws_message_clear(&reply);
    return rc;
}
