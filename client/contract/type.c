#include "contract/type.h"

#include "contract/checked.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    uint64_t item_bytes;
} scalars[] = {
    {"bool", 1},      {"int8", 1},        {"int16", 2},       {"int32", 4},      {"int64", 8},
    {"uint8", 1},     {"uint16", 2},      {"uint32", 4},      {"uint64", 8},     {"float16", 2},
    {"bfloat16", 2},  {"float32", 4},     {"float64", 8},     {"float128", 16},  {"binary", 1},
    {"complex64", 8}, {"complex128", 16}, {"complex256", 32}, {"datetime64", 8}, {"timedelta64", 8},
    {"text", 1},
};

/* Matches "datetime64[ns]" and "timedelta64[25ms]". */
static bool is_time_with_unit(const char *dtype)
{
    static const char *const units[] = {"Y]",  "M]",  "W]",  "D]",  "h]",  "m]", "s]",
                                        "ms]", "us]", "ns]", "ps]", "fs]", "as]"};
    if (strncmp(dtype, "datetime64[", 11) != 0 && strncmp(dtype, "timedelta64[", 12) != 0)
        return false;
    const char *unit = strchr(dtype, '[') + 1;
    unit += strspn(unit, "0123456789");
    for (size_t i = 0; i < WS_COUNT_OF(units); i++)
        if (strcmp(unit, units[i]) == 0)
            return true;
    return false;
}

static bool find_item_bytes(const char *dtype, uint64_t *out)
{
    for (size_t i = 0; i < WS_COUNT_OF(scalars); i++) {
        if (strcmp(dtype, scalars[i].name) == 0) {
            *out = scalars[i].item_bytes;
            return true;
        }
    }
    if (is_time_with_unit(dtype)) {
        *out = 8;
        return true;
    }
    if (dtype[0] != 'U' && dtype[0] != 'S' && dtype[0] != 'V')
        return false;
    size_t digits = strspn(dtype + 1, "0123456789");
    if (digits == 0 || digits > 8 || dtype[1 + digits])
        return false;
    *out = strtoull(dtype + 1, NULL, 10) * (dtype[0] == 'U' ? 4 : 1);
    return true;
}

int ws_type_init(struct ws_type *type, const char *dtype, struct ws_error *err)
{
    memset(type, 0, sizeof *type);
    size_t length = strlen(dtype);
    if (length >= sizeof type->dtype || !find_item_bytes(dtype, &type->item_bytes))
        return ws_fail(err, WS_INVALID,
                       "\"%.64s\" is not a dtype that a column can have. Use a NumPy name such as "
                       "float32 or uint16, or bfloat16, binary or text.",
                       dtype);
    memcpy(type->dtype, dtype, length + 1);
    return 0;
}

int ws_type_check(const struct ws_type *type, struct ws_error *err)
{
    uint64_t bytes;
    if (!memchr(type->dtype, 0, sizeof type->dtype) || !find_item_bytes(type->dtype, &bytes) ||
        bytes != type->item_bytes || (ws_type_is_bytes(type) && type->ndim))
        return ws_fail(err, WS_BAD_DATA, "the column's dtype is unknown");
    if (type->ndim > WS_MAX_DIMS)
        return ws_fail(err, WS_LIMIT, "a row has %u axes; the limit is %d. Flatten some of them.",
                       type->ndim, WS_MAX_DIMS);
    if (type->depth > WS_MAX_LEVELS || ws_type_levels(type) > WS_MAX_LEVELS)
        return ws_fail(err, WS_LIMIT, "lists nest more than %d deep. Flatten some of them.",
                       WS_MAX_LEVELS);
    /* An axis of length 0 must not hide an absurd one beside it. */
    bytes = ws_max(bytes, 1);
    for (unsigned i = 0; i < type->ndim; i++)
        if (!ws_multiply(bytes, ws_max(type->shape[i], 1), &bytes) || bytes > 1024 * WS_GIB)
            return ws_fail(err, WS_LIMIT, "one row is larger than the limit of 1 TiB");
    return 0;
}

bool ws_type_is_bytes(const struct ws_type *type)
{
    return strcmp(type->dtype, "binary") == 0 || strcmp(type->dtype, "text") == 0;
}

unsigned ws_type_levels(const struct ws_type *type)
{
    return type->depth + ws_type_is_bytes(type);
}

uint64_t ws_type_value_bytes(const struct ws_type *type)
{
    uint64_t bytes = type->item_bytes;
    for (unsigned i = 0; i < type->ndim; i++)
        bytes *= type->shape[i];
    return bytes;
}

const char *ws_type_describe(const struct ws_type *type, char out[WS_TYPE_TEXT_BYTES])
{
    size_t used = (size_t)snprintf(out, WS_TYPE_TEXT_BYTES, "%s", type->dtype);
    unsigned axes = type->depth + type->ndim;
    for (unsigned i = 0; i < axes && used < WS_TYPE_TEXT_BYTES; i++) {
        char length[24] = "*";
        if (i >= type->depth)
            snprintf(length, sizeof length, "%" PRIu64, type->shape[i - type->depth]);
        used += (size_t)snprintf(out + used, WS_TYPE_TEXT_BYTES - used, "%c%s%s", i ? ',' : '[',
                                 length, i + 1 == axes ? "]" : "");
    }
    return out;
}
