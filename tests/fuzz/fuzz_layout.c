/* Any bytes as a sealed dataset. If the check passes, every range must be safe to read. */
#include "contract/layout.h"
#include "fuzz/rig.h"

#include <stdlib.h>
#include <string.h>

static volatile size_t sink;

static void touch(const uint8_t *base, struct ws_range range)
{
    if (range.bytes)
        sink = base[range.offset] + base[range.offset + range.bytes - 1];
}

static void read_all(const uint8_t *base)
{
    const struct ws_layout_header *header = (const void *)base;
    const struct ws_layout_column *columns = (const void *)(base + header->columns.offset);
    const struct ws_layout_shard *shards = (const void *)(base + header->shards.offset);
    const char *strings = (const char *)base + header->strings.offset;
    touch(base, header->manifest);
    for (size_t i = 0; i < header->columns.bytes / sizeof *columns; i++) {
        sink = strlen(strings + columns[i].name);
        touch(base, columns[i].values);
        for (unsigned level = 0; level < ws_type_levels(&columns[i].type); level++)
            touch(base, columns[i].offsets[level]);
    }
    for (size_t i = 0; i < header->shards.bytes / sizeof *shards; i++)
        sink = strlen(strings + shards[i].path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    void *base;
    struct ws_error err;
    if (posix_memalign(&base, WS_LAYOUT_ALIGNMENT, size + !size) != 0)
        abort();
    memcpy(base, data, size);
    if (!ws_layout_check(base, size, &err))
        read_all(base);
    free(base);
    return 0;
}
