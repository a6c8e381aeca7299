#include "image/choices.h"

#include <math.h>

enum {
    CROP_ATTEMPTS = 10
};

/* Each choice has its own draw, so that turning one step on leaves the others as they were. */
enum draw {
    HFLIP,
    VFLIP,
    ROTATE,
    SHEAR,
    ZOOM,
    SHIFT_DOWN,
    SHIFT_RIGHT,
    BRIGHTNESS,
    CONTRAST,
    SATURATION,
    TOP,
    LEFT,
    FIRST_ATTEMPT
};

/* In [0, 1): the output of SplitMix64 at position `draw`. */
static double uniform(uint64_t key, unsigned draw)
{
    uint64_t bits = key + (draw + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return (double)((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

static double within(struct ws_interval interval, uint64_t key, unsigned draw)
{
    return interval.low + (interval.high - interval.low) * uniform(key, draw);
}

static struct ws_box centered(struct ws_size image, struct ws_size box)
{
    return (struct ws_box){(image.height - box.height) / 2, (image.width - box.width) / 2,
                           box.height, box.width};
}

static struct ws_box anywhere(struct ws_size image, struct ws_size box, uint64_t key)
{
    return (struct ws_box){(int)(uniform(key, TOP) * (image.height - box.height + 1)),
                           (int)(uniform(key, LEFT) * (image.width - box.width + 1)), box.height,
                           box.width};
}

static int side(double length, int most)
{
    return (int)fmin(fmax(rint(length), 1), most);
}

/* `fraction` of the largest box whose width over height is `ratio`. */
static struct ws_size largest(struct ws_size image, double ratio, double fraction)
{
    double height = fmin(image.height, image.width / ratio) * fraction;
    return (struct ws_size){side(height, image.height), side(height * ratio, image.width)};
}

/* The distribution of torchvision's RandomResizedCrop. */
static struct ws_box random_resized(const struct ws_image_options *options, struct ws_size image,
                                    uint64_t key)
{
    struct ws_interval log_ratio = {log(options->ratio.low), log(options->ratio.high)};
    for (unsigned attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        unsigned draw = FIRST_ATTEMPT + 2 * attempt;
        double area = (double)image.height * image.width * within(options->scale, key, draw);
        double ratio = exp(within(log_ratio, key, draw + 1));
        double height = rint(sqrt(area / ratio));
        double width = rint(sqrt(area * ratio));
        if (height >= 1 && height <= image.height && width >= 1 && width <= image.width)
            return anywhere(image, (struct ws_size){(int)height, (int)width}, key);
    }
    double own = (double)image.width / image.height;
    double ratio = fmin(fmax(own, options->ratio.low), options->ratio.high);
    return centered(image, largest(image, ratio, 1));
}

static struct ws_box choose_crop(const struct ws_image_options *options, struct ws_size image,
                                 uint64_t key)
{
    struct ws_size out = options->size;
    if (options->crop == WS_CROP_RANDOM)
        return options->resize ? random_resized(options, image, key) : anywhere(image, out, key);
    if (options->crop == WS_CROP_NONE)
        return centered(image, image);
    if (!options->resize)
        return centered(image, out);
    return centered(image, largest(image, (double)out.width / out.height, options->fraction));
}

struct ws_image_choices ws_image_choose(const struct ws_image_options *options, struct ws_size size,
                                        uint64_t key)
{
    struct ws_interval shift = {-options->shift, options->shift};
    return (struct ws_image_choices){
        .crop = choose_crop(options, size, key),
        .hflip = uniform(key, HFLIP) < options->hflip,
        .vflip = uniform(key, VFLIP) < options->vflip,
        .rotate = within(options->rotate, key, ROTATE),
        .shear = within(options->shear, key, SHEAR),
        .zoom = within(options->zoom, key, ZOOM),
        .shift_down = within(shift, key, SHIFT_DOWN),
        .shift_right = within(shift, key, SHIFT_RIGHT),
        .brightness = within(options->brightness, key, BRIGHTNESS),
        .contrast = within(options->contrast, key, CONTRAST),
        .saturation = within(options->saturation, key, SATURATION),
    };
}
