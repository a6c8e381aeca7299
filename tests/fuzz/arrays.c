#include "fuzz/arrays.h"

#include "contract/checked.h"
#include "formats/table.h"
#include "load/fed_stream.h"
#include "load/place.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_SHARD_BYTES = 16 << 20
};

/* Each has an allocation of its exact size, so that a stray write is seen. */
struct column {
    uint8_t *values;
    uint64_t bytes;
    uint64_t written_bytes;
};

static int grant(void *context, uint64_t bytes, struct ws_error *err)
{
    (void)context;
    return bytes > MAX_SHARD_BYTES ? ws_fail(err, WS_NO_MEMORY, "too large") : 0;
}

static void forget(void *context, uint64_t bytes)
{
    (void)context;
    (void)bytes;
}

static int room(void *context, size_t field, uint64_t offset, uint64_t bytes, uint8_t **out,
                struct ws_error *err)
{
    (void)err;
    const struct column *column = (struct column *)context + field;
    if (offset != column->written_bytes || bytes > column->bytes - offset)
        abort();
    *out = column->values + offset;
    return 0;
}

static int written(void *context, size_t field, uint64_t offset, uint64_t bytes, uint32_t crc,
                   struct ws_error *err)
{
    (void)err;
    struct column *column = (struct column *)context + field;
    if (crc != ws_crc_update(0, column->values + offset, bytes))
        abort();
    column->written_bytes += bytes;
    return 0;
}

static void fill(const struct ws_fed *fed, const struct ws_array *array, struct column *columns)
{
    struct ws_error err;
    struct ws_stream *stream;
    if (ws_fed_stream_open(fed, array->offset, array->stored_bytes, &stream, &err))
        abort();
    struct ws_crc_sum sum = {0};
    struct ws_array_output output = {room, written, columns};
    struct ws_array_part whole = {0, ws_array_elements(array)};
    int rc = ws_place_part(fed->run, 0, array, whole, stream, &output, &sum, &err);
    ws_fed_stream_close(stream);
    if (!rc)
        rc = ws_array_finish(array, &sum, &output, &err);
    for (size_t i = 0; !rc && i < array->field_count; i++)
        if (columns[i].written_bytes != columns[i].bytes)
            abort();
}

/* As if another shard had strings one character wider. */
static void widen(struct ws_type *type)
{
    if (type->dtype[0] == 'S' || type->dtype[0] == 'U')
        type->item_bytes += type->dtype[0] == 'U' ? 4 : 1;
}

static void read_array(const struct ws_fed *fed, struct ws_array *array)
{
    struct column *columns = calloc(array->field_count, sizeof *columns);
    uint64_t left_bytes = MAX_SHARD_BYTES;
    size_t made = 0;
    for (; made < array->field_count; made++) {
        struct ws_type *type = &array->fields[made].type;
        if (fed->bytes % 2)
            widen(type);
        if (!ws_multiply(array->rows, ws_type_value_bytes(type), &columns[made].bytes) ||
            columns[made].bytes > left_bytes)
            break;
        left_bytes -= columns[made].bytes;
        columns[made].values = malloc(ws_max(columns[made].bytes, 1));
    }
    if (made == array->field_count)
        fill(fed, array, columns);
    while (made)
        free(columns[--made].values);
    free(columns);
}

void fuzz_arrays(const uint8_t *data, size_t size)
{
    static const struct ws_job_hooks hooks = {.budget = {grant, forget, NULL, MAX_SHARD_BYTES}};
    struct ws_run run = {.hooks = &hooks, .stop_at = UINT64_MAX};
    struct ws_fed fed = {
        .run = &run, .fd = memfd_create("shard", MFD_CLOEXEC), .seekable = true, .bytes = size};
    if (write(fed.fd, data, size) != (ssize_t)size)
        abort();
    struct ws_array_file file = {.fd = fed.fd, .bytes = size};
    struct ws_arrays arrays = {0};
    struct ws_error err;
    if (ws_format_npz.arrays->describe(NULL, &file, &arrays, &err) == 0)
        for (size_t i = 0; i < arrays.count; i++)
            read_array(&fed, &arrays.items[i]);
    ws_arrays_clear(&arrays);
    close(fed.fd);
}
