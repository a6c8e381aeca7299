/* All that chance decides about one image, as a pure function of the options, its size and a key.
 */
#pragma once
#include "image/options.h"

struct ws_image_choices {
    struct ws_box crop;
    bool hflip, vflip;
    double rotate, shear, zoom, shift_down, shift_right;
    double brightness, contrast, saturation;
};

/* `size` is that of the upright image. Without `resize` it is at least the options' size. */
struct ws_image_choices ws_image_choose(const struct ws_image_options *options, struct ws_size size,
                                        uint64_t key);
