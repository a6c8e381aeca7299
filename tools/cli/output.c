#include "cli/output.h"

#include "contract/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct phrase size_of(uint64_t bytes)
{
    struct phrase phrase;
    ws_format_size(bytes, phrase.text);
    return phrase;
}

struct phrase number_of(uint64_t count)
{
    char digits[24];
    struct phrase phrase = {{0}};
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0, used = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            phrase.text[used++] = ',';
        phrase.text[used++] = digits[i];
    }
    return phrase;
}

struct phrase count_of(uint64_t count, const char *thing)
{
    struct phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%.26s %s%s", number_of(count).text, thing,
             count == 1 ? "" : "s");
    return phrase;
}

struct phrase duration_of(double seconds)
{
    struct phrase phrase;
    long whole = seconds < 1e9 ? (long)seconds : 1000000000;
    if (whole < 60)
        snprintf(phrase.text, sizeof phrase.text, "%.*f s", whole < 10, seconds);
    else if (whole < 3600)
        snprintf(phrase.text, sizeof phrase.text, "%ld min %ld s", whole / 60, whole % 60);
    else
        snprintf(phrase.text, sizeof phrase.text, "%ld h %ld min", whole / 3600, whole / 60 % 60);
    return phrase;
}

struct phrase progress_of(const json_t *event, double seconds)
{
    struct phrase phrase;
    uint64_t done = get_count(event, "done_bytes"), total = get_count(event, "total_bytes");
    double rate = seconds > 0 ? (double)done / seconds : 0;
    if (!done)
        snprintf(phrase.text, sizeof phrase.text, "starting");
    else if (total < done)
        snprintf(phrase.text, sizeof phrase.text, "%.15s  %.15s/s", size_of(done).text,
                 size_of((uint64_t)rate).text);
    else
        snprintf(phrase.text, sizeof phrase.text, "%d%%  %.15s of %.15s  %.15s/s  %.20s left",
                 (int)(100 * (double)done / (double)total), size_of(done).text, size_of(total).text,
                 size_of((uint64_t)rate).text,
                 duration_of(seconds * (double)(total - done) / (double)done).text);
    return phrase;
}

uint64_t get_count(const json_t *object, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(object, key));
    return count > 0 ? (uint64_t)count : 0;
}

double get_real(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool get_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

size_t print_text(FILE *out, const char *text)
{
    char escaped[4 * 4096];
    size_t width = 0;
    for (const char *at = ws_escape(text, strlen(text), escaped, sizeof escaped); *at; at++)
        width += (*at & 0xC0) != 0x80;
    if (out)
        fputs(escaped, out);
    return width;
}

size_t print_string(FILE *out, const json_t *string)
{
    char *text = ws_json_to_bytes(string);
    size_t width = print_text(out, text ? text : "-");
    free(text);
    return width;
}

/* DEL is the one control character that jansson leaves as it is. */
static int write_json(const char *data, size_t bytes, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < bytes; i++)
        data[i] == 0x7F ? fputs("\\u007F", stdout) : putchar(data[i]);
    return 0;
}

void print_json(const json_t *value, size_t flags)
{
    json_dump_callback(value, write_json, NULL, flags | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
}

void print_report(const json_t *value)
{
    print_json(value, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    putchar('\n');
}

void print_error(const char *message)
{
    fputs("warmset: ", stderr);
    /* Messages break lines between sentences. Any other break came in with a name. */
    for (const char *end; (end = strstr(message, ".\n")); message = end + 2) {
        char line[4096];
        fprintf(stderr, "%s.\n  ", ws_escape(message, (size_t)(end - message), line, sizeof line));
    }
    print_text(stderr, message);
    fputc('\n', stderr);
}

void print_skipped(FILE *out, const json_t *shard)
{
    const json_t *path = json_object_get(shard, "path"), *reason = json_object_get(shard, "reason");
    bool names_it = json_is_string(path) && json_is_string(reason) &&
                    strstr(json_string_value(reason), json_string_value(path));
    if (!names_it) {
        print_string(out, path);
        fputs(": ", out);
    }
    print_string(out, reason);
    fputc('\n', out);
}
