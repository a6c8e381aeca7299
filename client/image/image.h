/* The codec that turns a JPEG file, a PNG file or raw pixels into one row of a batch. */
#pragma once
#include "core/codec.h"
#include "image/kernels.h"

/* Owns no memory, and never changes once made, so any thread may run it. */
struct ws_image_codec {
    struct ws_codec codec; /* `out_bytes` is 0 if each image keeps its own size */
    struct ws_image_options options;
    const struct ws_kernels *kernels;
};

/* Checks what safety rests on. The Python layer has the messages that users see. */
WS_MUST_CHECK int ws_image_codec_init(struct ws_image_codec *image,
                                      const struct ws_image_options *options, struct ws_error *err);

/* The size that `run` writes for this input. Reads the header only if the options leave it open. */
WS_MUST_CHECK int ws_image_measure(const struct ws_image_codec *image, const uint8_t *in,
                                   size_t in_bytes, struct ws_size *size, struct ws_error *err);

size_t ws_image_bytes(const struct ws_image_options *options, struct ws_size size);
