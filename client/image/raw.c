/* Rows that are pixels already. */
#include "image/reader.h"

#include <stdlib.h>

struct raw {
    const struct ws_image_options *options;
    const uint8_t *pixels;
};

static int open_raw(const struct ws_image_options *options, const uint8_t *in, size_t in_bytes,
                    void **handle, struct ws_image_header *header, struct ws_error *err)
{
    struct ws_size size = options->raw_size;
    if (in_bytes != (size_t)size.height * size.width * options->raw_channels)
        return ws_fail(err, WS_INVALID, "%zu bytes are not %d by %d pixels of %d channels",
                       in_bytes, size.height, size.width, options->raw_channels);
    struct raw *raw = *handle = malloc(sizeof *raw);
    if (!raw)
        return ws_fail(err, WS_NO_MEMORY, "no memory left to read an image");
    *raw = (struct raw){options, in};
    *header = (struct ws_image_header){size.height, size.width, 1};
    return 0;
}

static int read_raw(void *handle, const struct ws_image_request *request,
                    struct ws_pixel_buffer *buffer, struct ws_pixels *out, struct ws_error *err)
{
    const struct raw *raw = handle;
    struct ws_box crop = request->crop;
    int stored = raw->options->raw_channels, wanted = raw->options->channels;
    size_t stride = (size_t)raw->options->raw_size.width * stored;
    const uint8_t *corner = raw->pixels + crop.top * stride + (size_t)crop.left * stored;
    *out = (struct ws_pixels){corner, stride, {0, crop.height}, {0, crop.width}};
    if (stored == wanted)
        return 0;

    out->stride = (size_t)crop.width * wanted;
    int rc = ws_pixel_buffer_reserve(buffer, out->stride * crop.height, err);
    if (rc)
        return rc;
    out->data = buffer->data;
    for (int y = 0; y < crop.height; y++)
        ws_pixels_convert(corner + y * stride, stored, buffer->data + y * out->stride, wanted,
                          crop.width);
    return 0;
}

const struct ws_image_reader ws_raw_reader = {open_raw, read_raw, free};
