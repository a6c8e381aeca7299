/* Any bytes as the chunks that a client feeds. */
#include "formats/table.h"
#include "fuzz/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rig_load(&ws_format_chunks, NULL, NULL, data, size);
    return 0;
}
