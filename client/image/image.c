#include "image/image.h"

#include "contract/checked.h"
#include "image/reader.h"
#include "image/render.h"

#include <stdlib.h>
#include <string.h>

/* One huge image must not leave every thread holding its size for good. */
#define KEEP_BYTES (32 * WS_MIB)

struct scratch {
    struct ws_pixel_buffer decoded;
    struct ws_canvas canvas;
};

struct source {
    const struct ws_image_reader *reader;
    void *handle;
    struct ws_size stored;
    struct ws_pose pose; /* from EXIF alone */
};

static const struct kind {
    const char *name;
    size_t offset;
    const char *magic;
    const struct ws_image_reader *reader;
} KINDS[] = {
    {"JPEG", 0, "\xff\xd8", &ws_jpeg_reader},
    {"PNG", 0, "\x89PNG", &ws_png_reader},
    {"GIF", 0, "GIF8", NULL},
    {"WebP", 8, "WEBP", NULL},
    {"TIFF", 0, "II*", NULL},
    {"TIFF", 0, "MM", NULL},
    {"BMP", 0, "BM", NULL},
    {"HEIF or AVIF", 4, "ftyp", NULL},
};

static int find_reader(const uint8_t *in, size_t in_bytes, const struct ws_image_reader **out,
                       struct ws_error *err)
{
    for (const struct kind *kind = KINDS; kind < KINDS + WS_COUNT_OF(KINDS); kind++) {
        size_t bytes = strlen(kind->magic);
        if (in_bytes < kind->offset + bytes || memcmp(in + kind->offset, kind->magic, bytes) != 0)
            continue;
        if (!kind->reader)
            return ws_fail(err, WS_BAD_DATA,
                           "the image looks like %s; only JPEG and PNG are decoded", kind->name);
        *out = kind->reader;
        return 0;
    }
    if (in_bytes == 0)
        return ws_fail(err, WS_BAD_DATA, "the image is empty");
    return ws_fail(err, WS_BAD_DATA, "these %zu bytes are not a JPEG or PNG image", in_bytes);
}

static struct ws_size turned(struct ws_size size, struct ws_pose pose)
{
    return pose.transposed ? (struct ws_size){size.width, size.height} : size;
}

static int check_size(const struct ws_image_options *options, const struct ws_image_header *header,
                      struct ws_error *err)
{
    if (header->height > WS_IMAGE_MAX_SIDE || header->width > WS_IMAGE_MAX_SIDE)
        return ws_fail(err, WS_LIMIT, "the image is %u by %u pixels, past the limit of %d a side",
                       header->height, header->width, WS_IMAGE_MAX_SIDE);
    if ((uint64_t)header->height * header->width > (uint64_t)options->max_pixels)
        return ws_fail(err, WS_LIMIT, "the image is %u by %u pixels, more than max_pixels=%d",
                       header->height, header->width, options->max_pixels);
    return 0;
}

static int open_source(struct source *source, const struct ws_image_options *options,
                       const uint8_t *in, size_t in_bytes, struct ws_error *err)
{
    *source = (struct source){.reader = &ws_raw_reader};
    struct ws_image_header header;
    int rc = options->raw_channels ? 0 : find_reader(in, in_bytes, &source->reader, err);
    if (!rc)
        rc = source->reader->open(options, in, in_bytes, &source->handle, &header, err);
    if (!rc)
        rc = check_size(options, &header, err);
    if (rc)
        return rc;
    int turn = header.orientation;
    source->stored = (struct ws_size){(int)header.height, (int)header.width};
    source->pose = (struct ws_pose){
        .mirror_down = turn == 3 || turn == 4 || turn == 6 || turn == 7,
        .mirror_across = turn == 2 || turn == 3 || turn == 7 || turn == 8,
        .transposed = turn >= 5,
    };
    return 0;
}

/* Where a box of the upright image lies in the stored one. */
static struct ws_box stored_box(const struct source *source, struct ws_box box)
{
    if (source->pose.transposed)
        box = (struct ws_box){box.left, box.top, box.width, box.height};
    if (source->pose.mirror_down)
        box.top = source->stored.height - box.top - box.height;
    if (source->pose.mirror_across)
        box.left = source->stored.width - box.left - box.width;
    return box;
}

static struct ws_pose flipped(struct ws_pose pose, const struct ws_image_choices *choices)
{
    pose.mirror_down ^= pose.transposed ? choices->hflip : choices->vflip;
    pose.mirror_across ^= pose.transposed ? choices->vflip : choices->hflip;
    return pose;
}

static int draw(const struct ws_image_codec *image, const struct source *source,
                struct scratch *scratch, uint64_t key, void *out, struct ws_error *err)
{
    const struct ws_image_options *options = &image->options;
    struct ws_size upright = turned(source->stored, source->pose);
    struct ws_size size = options->size.height ? options->size : upright;
    if (!options->resize && (upright.height < size.height || upright.width < size.width))
        return ws_fail(err, WS_BAD_DATA,
                       "the image is %d by %d pixels, too small to crop %d by %d with resize=False",
                       upright.height, upright.width, size.height, size.width);
    struct ws_render render = {.options = options, .kernels = image->kernels, .size = size};
    render.choices = ws_image_choose(options, upright, key);
    render.pose = flipped(source->pose, &render.choices);
    struct ws_image_request request = {stored_box(source, render.choices.crop),
                                       turned(size, source->pose)};
    int rc = source->reader->read(source->handle, &request, &scratch->decoded, &render.pixels, err);
    return rc ? rc : ws_render(&render, &scratch->canvas, out, err);
}

static void trim(struct scratch *scratch, size_t keep_bytes)
{
    ws_pixel_buffer_trim(&scratch->decoded, keep_bytes);
    ws_canvas_trim(&scratch->canvas, keep_bytes);
}

static int run(const struct ws_codec *codec, void *scratch, const uint8_t *in, size_t in_bytes,
               uint64_t key, void *out, struct ws_error *err)
{
    const struct ws_image_codec *image = (const struct ws_image_codec *)codec;
    struct source source;
    int rc = open_source(&source, &image->options, in, in_bytes, err);
    if (!rc)
        rc = draw(image, &source, scratch, key, out, err);
    source.reader->close(source.handle);
    trim(scratch, KEEP_BYTES);
    return rc;
}

static void *scratch_new(const struct ws_codec *codec)
{
    (void)codec;
    return calloc(1, sizeof(struct scratch));
}

static void scratch_free(void *scratch)
{
    if (scratch)
        trim(scratch, 0);
    free(scratch);
}

int ws_image_measure(const struct ws_image_codec *image, const uint8_t *in, size_t in_bytes,
                     struct ws_size *size, struct ws_error *err)
{
    *size = image->options.size;
    if (size->height)
        return 0;
    struct source source;
    int rc = open_source(&source, &image->options, in, in_bytes, err);
    *size = turned(source.stored, source.pose);
    source.reader->close(source.handle);
    return rc;
}

size_t ws_image_bytes(const struct ws_image_options *options, struct ws_size size)
{
    return (size_t)size.height * size.width * options->channels * ws_sample_bytes(options->sample);
}

static bool is_size(struct ws_size size)
{
    return size.height > 0 && size.height <= WS_IMAGE_MAX_SIDE && size.width > 0 &&
           size.width <= WS_IMAGE_MAX_SIDE &&
           (int64_t)size.height * size.width <= WS_IMAGE_MAX_PIXELS;
}

static bool is_channels(int channels)
{
    return channels == 1 || channels == 3 || channels == 4;
}

int ws_image_codec_init(struct ws_image_codec *image, const struct ws_image_options *options,
                        struct ws_error *err)
{
    bool own_size = !options->size.height && !options->size.width && options->crop == WS_CROP_NONE;
    bool raw = is_channels(options->raw_channels) && is_size(options->raw_size);
    if (!(own_size || is_size(options->size)) || !(raw || !options->raw_channels) ||
        !is_channels(options->channels) || options->sample > WS_SAMPLE_BFLOAT16 ||
        options->max_pixels < 1 || options->max_pixels > WS_IMAGE_MAX_PIXELS ||
        !(options->zoom.low > 0))
        return ws_fail(err, WS_INVALID, "the options of an image are out of range");
    *image = (struct ws_image_codec){
        .codec = {ws_image_bytes(options, options->size), scratch_new, scratch_free, run},
        .options = *options,
        .kernels = ws_kernels_best(),
    };
    return 0;
}
