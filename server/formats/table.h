/* Every format that the server reads. Adding one takes a line here and one in table.c. */
#pragma once
#include "formats/format.h"

extern const struct ws_format ws_format_chunks;
extern const struct ws_format ws_format_example;
extern const struct ws_format ws_format_flat;
extern const struct ws_format ws_format_folder;
extern const struct ws_format ws_format_megatron;
extern const struct ws_format ws_format_npy;
extern const struct ws_format ws_format_npz;
extern const struct ws_format ws_format_sequence_example;
extern const struct ws_format ws_format_tar;
extern const struct ws_format ws_format_text;
extern const struct ws_format ws_format_tfds;
extern const struct ws_format ws_format_tfrecord;
