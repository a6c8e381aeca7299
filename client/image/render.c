/* A row goes through every step while it is in the first-level cache. Only a warp, and contrast
 * with its mean, need the whole resized image first; that is the stage. */
#include "image/render.h"

#include "contract/checked.h"

#include <math.h>
#include <string.h>

enum {
    BORDER = 3, /* both sides together; see struct ws_warp */
    ROWS_AHEAD = 8
};

struct job {
    const struct ws_render *render;
    const struct ws_kernels *kernels;
    int channels;
    struct ws_taps down, across;
    uint8_t *wide;  /* a row of the crop, resized downwards only */
    uint8_t *line;  /* a row of the output */
    uint8_t *plane; /* one channel of it */
    struct ws_tint tint;
    struct ws_levels levels[4]; /* for each plane, or the first for all channels */
    uint8_t *out;
};

void ws_canvas_trim(struct ws_canvas *canvas, size_t keep_bytes)
{
    ws_pixel_buffer_trim(&canvas->down, keep_bytes);
    ws_pixel_buffer_trim(&canvas->across, keep_bytes);
    ws_pixel_buffer_trim(&canvas->lines, keep_bytes);
    ws_pixel_buffer_trim(&canvas->stage, keep_bytes);
}

/* Gives row `y` of the resized crop: in `room`, or where it lies if it needs no work. */
static const uint8_t *resized_row(const struct job *job, int y, uint8_t *room)
{
    const struct ws_pixels *pixels = &job->render->pixels;
    const uint8_t *in = pixels->data + job->down.origin * pixels->stride +
                        (size_t)job->across.origin * job->channels;
    const uint8_t *only =
        job->down.length[y] == 1 ? in + job->down.first[y] * pixels->stride : NULL;
    int bytes = job->across.inputs * job->channels;
    if (job->render->options->raw_channels && y + ROWS_AHEAD < job->down.outputs) {
        /* Stored pixels are cold, and the gaps between a crop's rows hide that they are a stream.
         */
        const uint8_t *ahead = in + job->down.first[y + ROWS_AHEAD] * pixels->stride;
        for (int at = 0; at < bytes; at += 64)
            __builtin_prefetch(ahead + at);
    }
    if (only && job->across.copies)
        return only;
    uint8_t *wide = job->across.copies ? room : job->wide;
    if (only)
        memcpy(wide, only, bytes);
    else
        job->kernels->resize_down(in, pixels->stride, &job->down, y, wide, bytes);
    if (!job->across.copies)
        job->kernels->resize_across(wide, job->channels, &job->across, room, 0,
                                    job->across.outputs);
    return room;
}

static const uint8_t *tinted_row(const struct job *job, const uint8_t *row, uint8_t *room)
{
    if (job->tint.brightness == 1 && job->tint.contrast == 1 && job->tint.saturation == 1)
        return row;
    job->kernels->tint(row, job->channels, &job->tint, room, job->across.outputs);
    return room;
}

static void write_samples(const struct job *job, const uint8_t *levels, int plane, size_t row,
                          int count)
{
    enum ws_sample sample = job->render->options->sample;
    uint8_t *out = job->out + row * count * ws_sample_bytes(sample);
    if (sample == WS_SAMPLE_UINT8)
        memcpy(out, levels, count);
    else
        job->kernels->normalize(levels, &job->levels[plane], sample, out, count);
}

static void write_row(const struct job *job, int y, const uint8_t *row)
{
    struct ws_size size = job->render->size;
    if (!job->render->options->planar) {
        write_samples(job, row, 0, y, size.width * job->channels);
        return;
    }
    for (int channel = 0; channel < job->channels; channel++) {
        job->kernels->pick(row, job->channels, channel, job->plane, size.width);
        write_samples(job, job->plane, channel, (size_t)channel * size.height + y, size.width);
    }
}

static bool warps(const struct ws_render *render)
{
    const struct ws_image_choices *choices = &render->choices;
    return render->pose.transposed || choices->rotate != 0 || choices->shear != 0 ||
           choices->zoom != 1 || choices->shift_down != 0 || choices->shift_right != 0;
}

/* The picture is sheared, rotated and zoomed about its centre, then shifted. This goes backwards,
 * from each output to the stage, and transposes on the way. */
static void write_warped(const struct job *job, struct ws_warp warp)
{
    const struct ws_image_choices *choices = &job->render->choices;
    struct ws_size size = job->render->size;
    double angle = choices->rotate * M_PI / 180, slant = tan(choices->shear * M_PI / 180);
    double cosine = cos(angle) / choices->zoom, sine = sin(angle) / choices->zoom;
    double matrix[2][2] = {{cosine + slant * sine, slant * cosine - sine}, {sine, cosine}};
    const double *to_x = matrix[job->render->pose.transposed];
    const double *to_y = matrix[!job->render->pose.transposed];
    warp.step_x = (float)to_x[0];
    warp.step_y = (float)to_y[0];

    double left = -(size.width - 1) / 2.0 - choices->shift_right * size.width;
    double top = -(size.height - 1) / 2.0 - choices->shift_down * size.height;
    for (int y = 0; y < size.height; y++) {
        warp.x = (float)(to_x[0] * left + to_x[1] * (top + y) + (warp.size.width - 1) / 2.0);
        warp.y = (float)(to_y[0] * left + to_y[1] * (top + y) + (warp.size.height - 1) / 2.0);
        job->kernels->warp(&warp, job->line, 0, size.width);
        write_row(job, y, job->line);
    }
}

static int write_staged(struct job *job, struct ws_pixel_buffer *stage, struct ws_error *err)
{
    struct ws_size size = {job->down.outputs, job->across.outputs};
    size_t stride = (size_t)(size.width + BORDER) * job->channels;
    size_t bytes = stride * (size.height + BORDER) + WS_READ_AHEAD_BYTES;
    int rc = ws_pixel_buffer_reserve(stage, bytes, err);
    if (rc)
        return rc;
    int fill = job->render->options->fill;
    memset(stage->data, fill, bytes);

    uint8_t *inside = stage->data + stride + job->channels;
    uint64_t grey = 0;
    for (int y = 0; y < size.height; y++) {
        uint8_t *room = inside + y * stride;
        const uint8_t *row = resized_row(job, y, room);
        if (row != room)
            memcpy(room, row, (size_t)size.width * job->channels);
        if (job->tint.contrast != 1)
            grey += job->kernels->sum_grey(room, job->channels, job->tint.brightness, size.width);
    }
    job->tint.pivot = (float)((double)grey / size.height / size.width) * (1 - job->tint.contrast);

    bool warped = warps(job->render);
    for (int y = 0; y < size.height; y++) {
        const uint8_t *row = tinted_row(job, inside + y * stride, inside + y * stride);
        if (!warped)
            write_row(job, y, row);
    }
    if (warped)
        write_warped(job, (struct ws_warp){.corner = stage->data,
                                           .stride = (int)stride,
                                           .channels = job->channels,
                                           .size = size,
                                           .reflect = fill < 0});
    return 0;
}

static void set_levels(struct job *job)
{
    const struct ws_image_options *options = job->render->options;
    for (int plane = 0; plane < (options->planar ? job->channels : 1); plane++) {
        for (int i = 0; i < WS_LEVELS_PERIOD; i++) {
            int channel = options->planar ? plane : i % job->channels;
            job->levels[plane].gain[i] = options->gain[channel];
            job->levels[plane].bias[i] = options->bias[channel];
        }
    }
}

static int prepare(struct job *job, struct ws_canvas *canvas, struct ws_error *err)
{
    const struct ws_render *render = job->render;
    struct ws_pose pose = render->pose;
    struct ws_size size = render->size;
    int rc =
        ws_taps_build(&job->down, render->pixels.down, pose.transposed ? size.width : size.height,
                      pose.mirror_down, &canvas->down, err);
    if (!rc)
        rc = ws_taps_build(&job->across, render->pixels.across,
                           pose.transposed ? size.height : size.width, pose.mirror_across,
                           &canvas->across, err);
    if (rc)
        return rc;
    size_t read = (size_t)(job->across.inputs + job->across.most) * job->channels;
    size_t wide_bytes = ws_round_up(read + WS_READ_AHEAD_BYTES, 64);
    size_t line_bytes = ws_round_up((size_t)size.width * job->channels, 64);
    rc = ws_pixel_buffer_reserve(&canvas->lines, wide_bytes + line_bytes + size.width, err);
    if (rc)
        return rc;
    job->wide = canvas->lines.data;
    job->line = job->wide + wide_bytes;
    job->plane = job->line + line_bytes;
    set_levels(job);
    return 0;
}

int ws_render(const struct ws_render *render, struct ws_canvas *canvas, void *out,
              struct ws_error *err)
{
    const struct ws_image_choices *choices = &render->choices;
    struct job job = {
        .render = render,
        .kernels = render->kernels,
        .channels = render->options->channels,
        .tint = {(float)choices->brightness, (float)choices->contrast, (float)choices->saturation,
                 0},
        .out = out,
    };
    int rc = prepare(&job, canvas, err);
    if (rc)
        return rc;
    if (warps(render) || job.tint.contrast != 1)
        return write_staged(&job, &canvas->stage, err);
    for (int y = 0; y < render->size.height; y++)
        write_row(&job, y, tinted_row(&job, resized_row(&job, y, job.line), job.line));
    return 0;
}
