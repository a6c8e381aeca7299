#include "image/exif.h"

#include <stdbool.h>
#include <string.h>

enum {
    HEADER_BYTES = 8,
    ENTRY_BYTES = 12,
    ORIENTATION = 0x0112,
    SHORT = 3,
    LONG = 4
};

static uint32_t number(const uint8_t *at, int bytes, bool big_endian)
{
    uint32_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | at[big_endian ? i : bytes - 1 - i];
    return value;
}

int ws_exif_orientation(const uint8_t *tiff, size_t bytes)
{
    if (bytes < HEADER_BYTES)
        return 1;
    bool big = memcmp(tiff, "MM\0*", 4) == 0;
    if (!big && memcmp(tiff, "II*\0", 4) != 0)
        return 1;
    size_t at = number(tiff + 4, 4, big);
    if (at > bytes - 2)
        return 1;
    uint32_t entries = number(tiff + at, 2, big);
    for (at += 2; entries > 0 && bytes - at >= ENTRY_BYTES; entries--, at += ENTRY_BYTES) {
        uint32_t type = number(tiff + at + 2, 2, big);
        if (number(tiff + at, 2, big) != ORIENTATION || (type != SHORT && type != LONG))
            continue;
        uint32_t value = number(tiff + at + 8, type == SHORT ? 2 : 4, big);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}
