#include "image/taps.h"

#include <math.h>
#include <string.h>

static inline double triangle(double distance, double radius)
{
    double height = radius - fabs(distance);
    return height > 0 ? height : 0;
}

/* `center` is in pixel indices from the origin, and above -1. */
static void weigh(struct ws_taps *taps, int output, double center, double radius)
{
    int first = center < radius - 1 ? 0 : (int)(center - radius + 1);
    int end = first + taps->most < taps->inputs ? first + taps->most : taps->inputs;
    double total = 0;
    for (int input = first; input < end; input++)
        total += triangle(input - center, radius);

    /* Rounding the running sum keeps the total exact, however many weights there are. */
    double unit = (1 << WS_WEIGHT_BITS) / total, sum = 0.5;
    int given = 0, tap = 0;
    for (; first + tap < end && given < 1 << WS_WEIGHT_BITS; tap++) {
        sum += triangle(first + tap - center, radius) * unit;
        *ws_taps_weight(taps, output, tap) = (int16_t)((int)sum - given);
        given = (int)sum;
    }
    taps->first[output] = first;
    taps->length[output] = tap;
}

int ws_taps_build(struct ws_taps *taps, struct ws_extent extent, int outputs, bool mirror,
                  struct ws_pixel_buffer *buffer, struct ws_error *err)
{
    double step = extent.length / outputs, radius = fmax(step, 1);
    int origin = (int)extent.start;
    *taps = (struct ws_taps){
        .outputs = outputs,
        .most = (int)ceil(2 * radius),
        .origin = origin,
        .inputs = (int)ceil(extent.start + extent.length) - origin,
        .copies = step == 1 && extent.start == origin && !mirror,
    };
    size_t groups = (size_t)(taps->most + WS_TAP_GROUP - 1) / WS_TAP_GROUP;
    size_t weight_bytes = groups * outputs * WS_TAP_GROUP * sizeof *taps->weights;
    int rc = ws_pixel_buffer_reserve(buffer, 2 * sizeof(int32_t) * outputs + weight_bytes, err);
    if (rc)
        return rc;
    taps->first = (int32_t *)buffer->data;
    taps->length = taps->first + outputs;
    taps->weights = (int16_t *)(taps->length + outputs);
    memset(taps->weights, 0, weight_bytes);
    for (int i = 0; i < outputs; i++)
        weigh(taps, mirror ? outputs - 1 - i : i, extent.start - origin + (i + 0.5) * step - 0.5,
              radius);
    return 0;
}
