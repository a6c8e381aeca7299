#include "image/pixels.h"

#include <stdlib.h>

int ws_pixel_buffer_reserve(struct ws_pixel_buffer *buffer, size_t bytes, struct ws_error *err)
{
    if (bytes <= buffer->bytes)
        return 0;
    ws_pixel_buffer_trim(buffer, 0);
    buffer->data = malloc(bytes);
    if (!buffer->data)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for %zu bytes of pixels", bytes);
    buffer->bytes = bytes;
    return 0;
}

void ws_pixel_buffer_trim(struct ws_pixel_buffer *buffer, size_t keep_bytes)
{
    if (buffer->bytes <= keep_bytes)
        return;
    free(buffer->data);
    *buffer = (struct ws_pixel_buffer){0};
}

void ws_pixels_convert(const uint8_t *in, int in_channels, uint8_t *out, int out_channels,
                       size_t count)
{
    size_t step = in_channels > 1;
    for (size_t i = 0; i < count; i++, in += in_channels, out += out_channels) {
        uint8_t red = in[0], green = in[step], blue = in[2 * step];
        if (out_channels == 1) {
            out[0] = (uint8_t)((red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16);
            continue;
        }
        if (out_channels == 4)
            out[3] = in_channels == 4 ? in[3] : 255;
        out[0] = red;
        out[1] = green;
        out[2] = blue;
    }
}

void ws_pixels_from_cmyk(uint8_t *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++, pixels += 4) {
        for (int channel = 0; channel < 3; channel++)
            pixels[channel] = (uint8_t)((pixels[channel] * pixels[3] + 127) / 255);
        pixels[3] = 255;
    }
}
