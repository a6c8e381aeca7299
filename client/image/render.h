/* From a decoded crop to a row of a batch: resize, flip, colour, warp, normalise. */
#pragma once
#include "image/choices.h"
#include "image/kernels.h"

/* How the stored image lies against the output: EXIF's orientation and the flips together. */
struct ws_pose {
    bool mirror_down, mirror_across; /* along the stored image's axes */
    bool transposed;
};

/* One thread's memory. Starts zeroed. */
struct ws_canvas {
    struct ws_pixel_buffer down, across, lines, stage;
};

/* Frees each part that is larger than `keep_bytes`. */
void ws_canvas_trim(struct ws_canvas *canvas, size_t keep_bytes);

struct ws_render {
    const struct ws_image_options *options;
    const struct ws_kernels *kernels;
    struct ws_image_choices choices;
    struct ws_pose pose;
    struct ws_pixels pixels;
    struct ws_size size; /* of the output */
};

WS_MUST_CHECK int ws_render(const struct ws_render *render, struct ws_canvas *canvas, void *out,
                            struct ws_error *err);
