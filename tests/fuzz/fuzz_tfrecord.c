/* Any bytes as a file of whole records. */
#include "formats/table.h"
#include "fuzz/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rig_load(&ws_format_tfrecord, NULL, NULL, data, size);
    return 0;
}
