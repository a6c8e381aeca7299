/* Any bytes as EXIF and as an image: an error or the same pixels twice, and never a crash. */
#include "image/exif.h"
#include "image/image.h"

#include <stdlib.h>
#include <string.h>

enum {
    HEIGHT = 9,
    WIDTH = 13
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct ws_image_options options_for(uint64_t key)
{
    return (struct ws_image_options){
        .size = {HEIGHT, WIDTH},
        .channels = (const int[]){1, 3, 4}[key % 3],
        .max_pixels = 1 << 18,
        .exif_orientation = true,
        .draft = true,
        .verify = key % 2,
        .crop = WS_CROP_RANDOM,
        .resize = true,
        .scale = {0.01, 1},
        .ratio = {0.5, 2},
        .hflip = 0.5,
        .vflip = 0.5,
        .zoom = {1, 1},
        .brightness = {1, 1},
        .contrast = {1, 1},
        .saturation = {1, 1},
    };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int orientation = ws_exif_orientation(data, size);
    if (orientation < 1 || orientation > 8)
        abort();

    struct ws_image_options options = options_for(size);
    struct ws_image_codec image;
    struct ws_error err;
    if (ws_image_codec_init(&image, &options, &err))
        abort();
    const struct ws_codec *codec = &image.codec;
    void *scratch = codec->scratch_new(codec);
    uint8_t out[2][HEIGHT * WIDTH * 4] = {0};
    int rc = codec->run(codec, scratch, data, size, size, out[0], &err);
    if (rc && rc != WS_BAD_DATA && rc != WS_LIMIT)
        abort();
    /* Nothing that the first run left in the scratch may show in the second. */
    image.kernels = &ws_kernels_plain;
    if (!rc && (codec->run(codec, scratch, data, size, size, out[1], &err) ||
                memcmp(out[0], out[1], sizeof out[0]) != 0))
        abort();
    /* Without its end marker, a JPEG goes through libjpeg-turbo's Huffman decoder, not ours. */
    if (!rc && memcmp(data + size - 2, "\xff\xd9", 2) == 0 &&
        !codec->run(codec, scratch, data, size - 2, size, out[1], &err) &&
        memcmp(out[0], out[1], sizeof out[0]) != 0)
        abort();
    codec->scratch_free(scratch);
    return 0;
}
