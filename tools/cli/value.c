#include "cli/value.h"

#include "cli/output.h"
#include "contract/checked.h"
#include "contract/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    NUMBERS_SHOWN = 8,
    STRINGS_SHOWN = 2,
    BYTES_SHOWN = 16,
    TEXT_SHOWN = 80
};

struct printer {
    const struct ws_column *column;
    bool as_json;
    uint64_t items_left;
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void print_characters(const char *text, size_t bytes, bool as_json)
{
    if (as_json) {
        json_t *string = json_stringn(text, bytes);
        print_json(string ? string : json_null(), 0);
        json_decref(string);
        return;
    }
    char escaped[TEXT_SHOWN];
    printf("\"%s\"", ws_escape(text, bytes, escaped, sizeof escaped));
}

static void print_binary(const uint8_t *data, size_t bytes, bool as_json)
{
    if (as_json) {
        putchar('"');
        for (size_t i = 0; i < bytes; i++)
            printf("%02x", data[i]);
        putchar('"');
        return;
    }
    size_t sample = ws_min(bytes, TEXT_SHOWN);
    bool readable = ws_utf8_prefix(data, sample) == sample && !memchr(data, 0, sample);
    size_t shown = readable ? sample : ws_min(bytes, BYTES_SHOWN);
    char escaped[4 * TEXT_SHOWN + 1];
    printf("b\"%s", ws_escape((const char *)data, shown, escaped, sizeof escaped));
    if (shown < bytes)
        printf("...\" (%s)", size_of(bytes).text);
    else
        putchar('"');
}

/* NumPy's "U" strings: UTF-32, padded with zeros. */
static void print_wide(const uint32_t *codes, size_t count, bool as_json)
{
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    while (count && !codes[count - 1])
        count--;
    uint8_t *text = malloc(4 * count + 1), *at = text;
    for (size_t i = 0; text && i < count; i++) {
        uint32_t code = codes[i] <= 0x10FFFF ? codes[i] : 0xFFFD;
        int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *at++ = (uint8_t)(leads[tail] | code >> 6 * tail);
        while (tail--)
            *at++ = (uint8_t)(0x80 | (code >> 6 * tail & 0x3F));
    }
    print_characters((const char *)text, (size_t)(at - text), as_json);
    free(text);
}

static double from_half(uint16_t bits)
{
    int exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
    double size = exponent == 0x1F ? (fraction ? NAN : INFINITY)
                  : exponent       ? ldexp(fraction + 0x400, exponent - 25)
                                   : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

/* Values are aligned to their size, as ranges start on a multiple of 64. */
static double read_real(const void *at, size_t bytes, bool is_bfloat)
{
    if (is_bfloat) {
        union {
            uint32_t bits;
            float real;
        } widened = {(uint32_t) * (const uint16_t *)at << 16};
        return widened.real;
    }
    return bytes == 2   ? from_half(*(const uint16_t *)at)
           : bytes == 4 ? *(const float *)at
           : bytes == 8 ? *(const double *)at
                        : (double)*(const long double *)at;
}

static void print_real(double value, bool as_json)
{
    if (as_json && !isfinite(value))
        fputs("null", stdout);
    else
        printf("%.*g", as_json ? 17 : 6, value);
}

static void print_integer(const void *at, size_t bytes, bool is_signed)
{
    uint64_t bits = bytes == 1   ? *(const uint8_t *)at
                    : bytes == 2 ? *(const uint16_t *)at
                    : bytes == 4 ? *(const uint32_t *)at
                                 : *(const uint64_t *)at;
    uint64_t sign = (uint64_t)1 << (8 * bytes - 1);
    if (is_signed)
        printf("%" PRId64, (int64_t)((bits ^ sign) - sign));
    else
        printf("%" PRIu64, bits);
}

/* False for the units and years that it cannot write. */
static bool print_date(int64_t ticks, const char *unit)
{
    static const struct {
        const char *unit;
        int64_t seconds, per_second;
        int digits;
    } units[] = {{"[D]", 86400, 1, 0},      {"[h]", 3600, 1, 0},  {"[m]", 60, 1, 0},
                 {"[s]", 1, 1, 0},          {"[ms]", 1, 1000, 3}, {"[us]", 1, 1000000, 6},
                 {"[ns]", 1, 1000000000, 9}};
    size_t i = 0;
    while (i < WS_COUNT_OF(units) && strcmp(unit, units[i].unit) != 0)
        i++;
    if (i == WS_COUNT_OF(units))
        return false;
    int64_t whole = ticks / units[i].per_second, part = ticks % units[i].per_second;
    time_t seconds;
    struct tm date;
    if (__builtin_mul_overflow(whole - (part < 0), units[i].seconds, &seconds) ||
        !gmtime_r(&seconds, &date))
        return false;
    printf("\"%04ld-%02d-%02d", date.tm_year + 1900L, date.tm_mon + 1, date.tm_mday);
    if (i)
        printf("T%02d:%02d:%02d", date.tm_hour, date.tm_min, date.tm_sec);
    if (units[i].digits)
        printf(".%0*" PRId64, units[i].digits, part < 0 ? part + units[i].per_second : part);
    putchar('"');
    return true;
}

static void print_time(int64_t ticks, const char *dtype, bool as_json)
{
    if (ticks == INT64_MIN)
        fputs(as_json ? "null" : "NaT", stdout);
    else if (!starts_with(dtype, "datetime64") || !print_date(ticks, dtype + strlen("datetime64")))
        printf("%" PRId64, ticks);
}

static void print_scalar(const struct ws_type *type, const uint8_t *at, bool as_json)
{
    const char *dtype = type->dtype;
    size_t bytes = type->item_bytes;
    if (starts_with(dtype, "bool")) {
        fputs(*at ? "true" : "false", stdout);
    } else if (starts_with(dtype, "int") || starts_with(dtype, "uint")) {
        print_integer(at, bytes, dtype[0] == 'i');
    } else if (starts_with(dtype, "float") || starts_with(dtype, "bfloat")) {
        print_real(read_real(at, bytes, dtype[0] == 'b'), as_json);
    } else if (starts_with(dtype, "complex")) {
        putchar(as_json ? '[' : '(');
        print_real(read_real(at, bytes / 2, false), as_json);
        fputs(", ", stdout);
        print_real(read_real(at + bytes / 2, bytes / 2, false), as_json);
        fputs(as_json ? "]" : "j)", stdout);
    } else if (starts_with(dtype, "datetime") || starts_with(dtype, "timedelta")) {
        print_time(*(const int64_t *)at, dtype, as_json);
    } else if (dtype[0] == 'U') {
        print_wide((const uint32_t *)at, bytes / 4, as_json);
    } else {
        while (dtype[0] == 'S' && bytes && !at[bytes - 1])
            bytes--;
        print_binary(at, bytes, as_json);
    }
}

/* Prints item `index` of the array at `axis`: first the levels of lists, then the fixed shape. */
static void print_item(struct printer *printer, unsigned axis, uint64_t index)
{
    const struct ws_column *column = printer->column;
    const struct ws_type *type = &column->type;
    if (axis == type->depth + type->ndim && !ws_type_is_bytes(type)) {
        print_scalar(type, column->values + index * type->item_bytes, printer->as_json);
        return;
    }
    bool fixed = axis >= ws_type_levels(type);
    uint64_t first =
        fixed ? index * type->shape[axis - type->depth] : (uint64_t)column->offsets[axis][index];
    uint64_t count = fixed ? type->shape[axis - type->depth]
                           : (uint64_t)column->offsets[axis][index + 1] - first;
    if (axis == type->depth && ws_type_is_bytes(type)) {
        if (strcmp(type->dtype, "text") == 0)
            print_characters((const char *)column->values + first, count, printer->as_json);
        else
            print_binary(column->values + first, count, printer->as_json);
        return;
    }
    putchar('[');
    for (uint64_t i = 0; i < count; i++) {
        if (i && !--printer->items_left) {
            printer->items_left = 1;
            printf(", ... %s more", number_of(count - i).text);
            break;
        }
        fputs(i ? ", " : "", stdout);
        print_item(printer, axis + 1, first + i);
    }
    putchar(']');
}

void print_value(const struct ws_column *column, uint64_t row, bool as_json)
{
    uint64_t shown = ws_type_is_bytes(&column->type) ? STRINGS_SHOWN : NUMBERS_SHOWN;
    struct printer printer = {column, as_json, as_json ? UINT64_MAX : shown};
    print_item(&printer, 0, row);
}
