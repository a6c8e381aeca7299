/* What `warmset.Image` asks for. docs/images.md defines each step. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WS_IMAGE_MAX_SIDE = 65535,
    WS_IMAGE_MAX_PIXELS = 1 << 28, /* the most that `max_pixels` can allow: offsets fit 32 bits */
    WS_IMAGE_MAX_SCANS = 100       /* encoders write about ten; each is a pass over the image */
};

enum ws_crop {
    WS_CROP_NONE,
    WS_CROP_CENTER,
    WS_CROP_RANDOM
};
enum ws_sample {
    WS_SAMPLE_UINT8,
    WS_SAMPLE_FLOAT32,
    WS_SAMPLE_BFLOAT16
};

static inline size_t ws_sample_bytes(enum ws_sample sample)
{
    return sample == WS_SAMPLE_UINT8 ? 1 : sample == WS_SAMPLE_FLOAT32 ? 4 : 2;
}

struct ws_size {
    int height, width;
};

struct ws_box {
    int top, left, height, width;
};

struct ws_interval {
    double low, high;
};

struct ws_image_options {
    struct ws_size size; /* zero keeps each image's own */
    int channels;        /* 1, 3 or 4 */

    struct ws_size raw_size; /* of a column of pixels; zero if rows are JPEG or PNG files */
    int raw_channels;

    int max_pixels;
    bool exif_orientation;
    bool draft;  /* let a JPEG shrink while it is decoded */
    bool verify; /* decode to the end, even below the crop */

    enum ws_crop crop;
    bool resize;                     /* if not, the crop is a window of `size` */
    double fraction;                 /* of the largest centred box, by side */
    struct ws_interval scale, ratio; /* of a random crop: share of the area; width over height */
    double hflip, vflip;             /* probabilities */

    struct ws_interval rotate, shear; /* degrees */
    struct ws_interval zoom;
    double shift; /* the largest share of each side */
    int fill;     /* the level of what a warp uncovers, or -1 to reflect */

    struct ws_interval brightness, contrast, saturation; /* factors */

    enum ws_sample sample;
    bool planar;
    float gain[4], bias[4]; /* a float sample is level * gain + bias */
};
