#include "contract/layout.h"

#include "contract/checked.h"

#include <string.h>

static int damaged(struct ws_error *err, const char *part)
{
    return ws_fail(err, WS_BAD_DATA,
                   "the dataset in memory has a damaged %s. Drop it and load it again.", part);
}

static bool fits(struct ws_range range, uint64_t size_bytes)
{
    return range.offset % WS_LAYOUT_ALIGNMENT == 0 && range.offset <= size_bytes &&
           range.bytes <= size_bytes - range.offset;
}

static bool holds(struct ws_range range, uint64_t count, uint64_t item_bytes, uint64_t size_bytes)
{
    uint64_t bytes;
    return fits(range, size_bytes) && ws_multiply(count, item_bytes, &bytes) &&
           bytes == range.bytes;
}

static int check_column(const uint8_t *base, uint64_t size_bytes,
                        const struct ws_layout_header *header,
                        const struct ws_layout_column *column, struct ws_error *err)
{
    if (column->name >= header->strings.bytes || ws_type_check(&column->type, err))
        return damaged(err, "column table");
    uint64_t count = header->rows;
    for (unsigned level = 0; level < ws_type_levels(&column->type); level++) {
        if (!holds(column->offsets[level], count + 1, sizeof(int64_t), size_bytes))
            return damaged(err, "range of offsets");
        const int64_t *offsets = (const int64_t *)(base + column->offsets[level].offset);
        if (offsets[0] != 0 || offsets[count] < 0)
            return damaged(err, "array of offsets");
        count = (uint64_t)offsets[count];
    }
    if (!holds(column->values, count, ws_type_value_bytes(&column->type), size_bytes))
        return damaged(err, "range of values");
    return 0;
}

int ws_layout_check(const uint8_t *base, uint64_t size_bytes, struct ws_error *err)
{
    const struct ws_layout_header *header = (const struct ws_layout_header *)base;
    if (size_bytes < sizeof *header ||
        memcmp(header->magic, WS_LAYOUT_MAGIC, sizeof header->magic) != 0)
        return damaged(err, "header");
    if (header->version != WS_LAYOUT_VERSION)
        return ws_fail(err, WS_SERVER,
                       "the dataset has layout %u, but this warmset reads layout %d. Upgrade "
                       "warmset here, or run `warmset stop` and load again.",
                       header->version, WS_LAYOUT_VERSION);
    if (header->rows > INT64_MAX || !fits(header->columns, size_bytes) ||
        !fits(header->shards, size_bytes) || !fits(header->strings, size_bytes) ||
        !fits(header->manifest, size_bytes) ||
        header->columns.bytes % sizeof(struct ws_layout_column) ||
        header->columns.bytes / sizeof(struct ws_layout_column) > WS_MAX_COLUMNS ||
        header->shards.bytes % sizeof(struct ws_layout_shard))
        return damaged(err, "header");
    if (header->strings.bytes && base[header->strings.offset + header->strings.bytes - 1])
        return damaged(err, "string table");

    const struct ws_layout_column *columns = (const void *)(base + header->columns.offset);
    for (size_t i = 0; i < header->columns.bytes / sizeof *columns; i++) {
        int rc = check_column(base, size_bytes, header, &columns[i], err);
        if (rc)
            return rc;
    }
    const struct ws_layout_shard *shards = (const void *)(base + header->shards.offset);
    uint64_t rows = 0;
    for (size_t i = 0; i < header->shards.bytes / sizeof *shards; i++)
        if (shards[i].path >= header->strings.bytes || shards[i].first_row != rows ||
            !ws_add(rows, shards[i].rows, &rows))
            return damaged(err, "shard table");
    return rows == header->rows ? 0 : damaged(err, "shard table");
}
