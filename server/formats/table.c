#include "formats/table.h"

#include "contract/checked.h"

#include <string.h>

static const struct ws_format *const formats[] = {
    &ws_format_chunks,   &ws_format_example, &ws_format_flat, &ws_format_folder,
    &ws_format_megatron, &ws_format_npy,     &ws_format_npz,  &ws_format_sequence_example,
    &ws_format_tar,      &ws_format_text,    &ws_format_tfds, &ws_format_tfrecord,
};

const struct ws_format *ws_format_find(const char *name)
{
    for (size_t i = 0; i < WS_COUNT_OF(formats); i++)
        if (strcmp(formats[i]->name, name) == 0)
            return formats[i];
    return NULL;
}
