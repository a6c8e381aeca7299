/* PNG through libspng. Every row depends on those above it and the checksums come last, so the
 * whole image is decoded. */
#include "contract/checked.h"
#include "image/exif.h"
#include "image/reader.h"

#include <spng.h>
#include <stdlib.h>

/* Text and colour profiles are compressed, and libspng inflates them as it passes. */
#define MAX_METADATA_BYTES (64 * WS_MIB)

struct png {
    spng_ctx *context;
    struct spng_ihdr header;
    int channels;
};

static int fail(int cause, struct ws_error *err)
{
    if (cause == SPNG_EMEM)
        return ws_fail(err, WS_NO_MEMORY, "no memory left to decode a PNG image");
    if (cause == SPNG_IO_EOF)
        return ws_fail(err, WS_BAD_DATA, "the PNG image is truncated");
    if (cause == SPNG_ECHUNK_LIMITS)
        return ws_fail(
            err, WS_LIMIT,
            "the PNG image has more than the limit of 64 MiB or 1,000 chunks of metadata");
    return ws_fail(err, WS_BAD_DATA, "the PNG image cannot be decoded (%s)", spng_strerror(cause));
}

static int open_png(const struct ws_image_options *options, const uint8_t *in, size_t in_bytes,
                    void **handle, struct ws_image_header *header, struct ws_error *err)
{
    struct png *png = *handle = calloc(1, sizeof *png);
    if (!png || !(png->context = spng_ctx_new(0)))
        return fail(SPNG_EMEM, err);
    png->channels = options->channels;
    int cause = spng_set_chunk_limits(png->context, MAX_METADATA_BYTES, MAX_METADATA_BYTES);
    if (!cause)
        cause = spng_set_png_buffer(png->context, in, in_bytes);
    if (!cause)
        cause = spng_get_ihdr(png->context, &png->header);
    if (cause)
        return fail(cause, err);
    *header = (struct ws_image_header){png->header.height, png->header.width, 1};
    if (!options->exif_orientation)
        return 0;
    struct spng_exif exif;
    cause = spng_get_exif(png->context, &exif);
    if (!cause)
        header->orientation = ws_exif_orientation((const uint8_t *)exif.data, exif.length);
    return cause && cause != SPNG_ECHUNKAVAIL ? fail(cause, err) : 0;
}

static int decode(struct png *png, int channels, uint8_t *out, size_t bytes)
{
    int format = channels == 1 ? SPNG_FMT_G8 : channels == 3 ? SPNG_FMT_RGB8 : SPNG_FMT_RGBA8;
    int cause =
        spng_decode_image(png->context, out, bytes, format, channels == 4 ? SPNG_DECODE_TRNS : 0);
    if (cause)
        return cause;
    /* This checks the last chunk of pixels. Other faults after it spoil nothing. */
    cause = spng_decode_chunks(png->context);
    return cause == SPNG_ECHUNK_CRC || cause == SPNG_IO_EOF ? cause : 0;
}

static int read_png(void *handle, const struct ws_image_request *request,
                    struct ws_pixel_buffer *buffer, struct ws_pixels *out, struct ws_error *err)
{
    struct png *png = handle;
    bool grey = png->header.color_type == SPNG_COLOR_TYPE_GRAYSCALE && png->header.bit_depth <= 8;
    int decoded = png->channels == 1 && !grey ? 3 : png->channels;
    size_t stride = (size_t)png->header.width * decoded;
    int rc = ws_pixel_buffer_reserve(buffer, stride * png->header.height, err);
    if (rc)
        return rc;
    int cause = decode(png, decoded, buffer->data, stride * png->header.height);
    if (cause)
        return fail(cause, err);

    struct ws_box crop = request->crop;
    uint8_t *corner = buffer->data + crop.top * stride + (size_t)crop.left * decoded;
    if (decoded != png->channels)
        for (int y = 0; y < crop.height; y++)
            ws_pixels_convert(corner + y * stride, decoded, corner + y * stride, png->channels,
                              crop.width);
    *out = (struct ws_pixels){corner, stride, {0, crop.height}, {0, crop.width}};
    return 0;
}

static void close_png(void *handle)
{
    struct png *png = handle;
    if (png)
        spng_ctx_free(png->context);
    free(png);
}

const struct ws_image_reader ws_png_reader = {open_png, read_png, close_png};
