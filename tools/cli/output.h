/* Printing. Whatever came from a user or a file goes through here, so that it stays text. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Returned by value, so that `size_of(n).text` can be passed straight to printf. */
struct phrase {
    char text[128];
};

struct phrase size_of(uint64_t bytes);                     /* "1.4 GB" */
struct phrase number_of(uint64_t count);                   /* "1,000" */
struct phrase count_of(uint64_t count, const char *thing); /* "1,000 rows" */
struct phrase duration_of(double seconds);                 /* "2.1 s", "3 min 5 s" */

/* A `progress` event, as "41%  1.2 GB of 3.0 GB  1.1 GB/s  2 s left". */
struct phrase progress_of(const json_t *event, double seconds);

/* Missing keys give 0 or false. */
uint64_t get_count(const json_t *object, const char *key);
double get_real(const json_t *object, const char *key);
bool get_flag(const json_t *object, const char *key);

/* These escape control characters, and return about how many columns the text takes. With a NULL
 * `out` they only measure. The second takes a name or path from the server. */
size_t print_text(FILE *out, const char *text);
size_t print_string(FILE *out, const json_t *string);

/* Prints to stdout, in ASCII. */
void print_json(const json_t *value, size_t flags);

/* Prints a value as the whole output of a command. */
void print_report(const json_t *value);

void print_error(const char *message);

/* One line for an entry of a dataset's `skipped`. */
void print_skipped(FILE *out, const json_t *shard);
