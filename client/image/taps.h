/* The weights that resize one axis: a triangle, widened when shrinking so that nothing aliases.
 * It is the bilinear filter of Pillow, and of torchvision and TensorFlow with `antialias`. */
#pragma once
#include "image/pixels.h"

enum {
    WS_WEIGHT_BITS = 14, /* an output's weights add up to exactly 1 << WS_WEIGHT_BITS */
    WS_TAP_GROUP = 4
};

struct ws_taps {
    int outputs;
    int most;        /* the most inputs that one output has */
    int origin;      /* the first input that any output reads */
    int inputs;      /* how many are read, from there */
    bool copies;     /* output i is input i */
    int32_t *first;  /* for each output, counted from `origin` */
    int32_t *length; /* for each output; its further weights are zero, to the end of a group */
    int16_t *weights;
};

/* Weights lie as [group][output][WS_TAP_GROUP], so that one load serves neighbouring outputs. */
static inline int16_t *ws_taps_weight(const struct ws_taps *taps, int output, int tap)
{
    size_t group = (size_t)(tap / WS_TAP_GROUP) * taps->outputs + output;
    return taps->weights + group * WS_TAP_GROUP + tap % WS_TAP_GROUP;
}

/* `taps` borrows `buffer`. Nothing outside `extent` has weight, as if the crop were cut out first.
 */
WS_MUST_CHECK int ws_taps_build(struct ws_taps *taps, struct ws_extent extent, int outputs,
                                bool mirror, struct ws_pixel_buffer *buffer, struct ws_error *err);
