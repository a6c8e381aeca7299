/* warmset peek */
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/value.h"
#include "contract/checked.h"
#include "contract/text.h"
#include "core/request.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct selection {
    const struct ws_column *columns[WS_MAX_COLUMNS];
    size_t count;
    size_t name_width;
};

static int parse_count(const char *flag, const char *text, uint64_t *out, struct ws_error *err)
{
    if (!text)
        return 0;
    errno = 0;
    *out = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || errno)
        return ws_fail(err, WRONG_USAGE, "%s takes a whole number, not \"%s\"", flag, text);
    return 0;
}

static void choose(struct selection *selection, const struct ws_column *column)
{
    selection->columns[selection->count++] = column;
    selection->name_width = ws_max(selection->name_width, print_text(NULL, column->name));
}

static int choose_columns(struct selection *selection, const struct ws_dataset *dataset,
                          const char *names, struct ws_error *err)
{
    for (size_t i = 0; !names && i < ws_dataset_column_count(dataset); i++)
        choose(selection, ws_dataset_column(dataset, i));
    for (; names && *names && selection->count < WS_MAX_COLUMNS; names += *names == ',') {
        char name[WS_MAX_NAME_BYTES + 2];
        int bytes = (int)strcspn(names, ",");
        snprintf(name, sizeof name, "%.*s", bytes, names);
        const struct ws_column *column = ws_dataset_find(dataset, name);
        if (!column)
            return ws_fail(err, WS_NO_COLUMN,
                           "there is no column \"%s\". `warmset info` lists the columns.", name);
        choose(selection, column);
        names += bytes;
    }
    return 0;
}

static void print_row(const struct selection *selection, uint64_t row)
{
    printf("row %" PRIu64 "\n", row);
    for (size_t i = 0; i < selection->count; i++) {
        fputs("  ", stdout);
        size_t width = print_text(stdout, selection->columns[i]->name);
        printf("%*s  ", (int)(selection->name_width - width), "");
        print_value(selection->columns[i], row, false);
        putchar('\n');
    }
}

static void print_json_row(const struct selection *selection, uint64_t row)
{
    fputs("\n  {", stdout);
    for (size_t i = 0; i < selection->count; i++) {
        json_t *name = ws_json_from_bytes(selection->columns[i]->name);
        fputs(i ? ", " : "", stdout);
        print_json(name, 0);
        json_decref(name);
        fputs(": ", stdout);
        print_value(selection->columns[i], row, true);
    }
    putchar('}');
}

static int print_rows(const struct ws_dataset *dataset, const struct arguments *arguments,
                      uint64_t start, uint64_t count, struct ws_error *err)
{
    static struct selection selection;
    uint64_t rows = ws_dataset_rows(dataset);
    if (start && start >= rows)
        return ws_fail(err, WS_INVALID, "there is no row %" PRIu64 ": the dataset has %s.", start,
                       count_of(rows, "row").text);
    int rc = choose_columns(&selection, dataset, arguments->flags[FLAG_COLUMNS], err);
    if (rc)
        return rc;
    bool as_json = arguments->flags[FLAG_JSON];
    fputs(as_json ? "[" : rows ? "" : "No rows.\n", stdout);
    for (uint64_t i = 0; i < ws_min(count, rows - start); i++) {
        fputs(as_json && i ? "," : "", stdout);
        (as_json ? print_json_row : print_row)(&selection, start + i);
    }
    fputs(as_json ? "\n]\n" : "", stdout);
    return 0;
}

int run_peek(const struct arguments *arguments, struct ws_error *err)
{
    uint64_t start = 0, count = 3;
    if (parse_count("--start", arguments->flags[FLAG_START], &start, err) ||
        parse_count("--rows", arguments->flags[FLAG_ROWS], &count, err))
        return WRONG_USAGE;
    struct ws_dataset *dataset;
    int rc = attach_named(arguments->operands[0], &dataset, err);
    if (rc)
        return rc;
    rc = print_rows(dataset, arguments, start, count, err);
    ws_dataset_close(dataset);
    return rc;
}
