/* Interleaved 8-bit pixels, and the memory that holds them between steps. */
#pragma once
#include "contract/error.h"
#include "image/options.h"

/* Memory that one thread reuses from image to image. Starts zeroed. */
struct ws_pixel_buffer {
    uint8_t *data;
    size_t bytes;
};

/* Makes room for `bytes`, and loses the contents. */
WS_MUST_CHECK int ws_pixel_buffer_reserve(struct ws_pixel_buffer *buffer, size_t bytes,
                                          struct ws_error *err);

/* Frees the memory if there is more than `keep_bytes` of it. */
void ws_pixel_buffer_trim(struct ws_pixel_buffer *buffer, size_t keep_bytes);

/* A stretch of one axis, in pixels. Decoding at a reduced scale leaves fractions. */
struct ws_extent {
    double start, length;
};

/* A borrowed view of a crop. Only the pixels that the extents touch may be read. */
struct ws_pixels {
    const uint8_t *data;
    size_t stride;
    struct ws_extent down, across;
};

/* Between grey (1), RGB (3) and RGBA (4), as Pillow converts. `out` may be `in` if it has fewer
 * channels. */
void ws_pixels_convert(const uint8_t *in, int in_channels, uint8_t *out, int out_channels,
                       size_t count);

/* Turns CMYK as Adobe stores it, inverted, into opaque RGBA in place. */
void ws_pixels_from_cmyk(uint8_t *pixels, size_t count);
