/* One byte for the size of the .bin file, then any bytes as its .idx file. */
#include "formats/table.h"
#include "fuzz/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = P_tmpdir "/warmset-fuzz-XXXXXX";
static char bin_path[sizeof folder + 8];
static char index_path[sizeof folder + 8];

static void clean_up(void)
{
    unlink(bin_path);
    unlink(index_path);
    rmdir(folder);
}

static void write_file(const char *path, const uint8_t *data, size_t size)
{
    FILE *file = fopen(path, "we");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t tokens[UINT8_MAX];
    if (!size)
        return 0;
    if (!bin_path[0]) {
        if (!mkdtemp(folder) || atexit(clean_up) != 0)
            abort();
        snprintf(bin_path, sizeof bin_path, "%s/a.bin", folder);
        snprintf(index_path, sizeof index_path, "%s/a.idx", folder);
        write_file(bin_path, tokens, 0);
    }
    write_file(index_path, data + 1, size - 1);
    rig_load(&ws_format_megatron, NULL, bin_path, tokens, data[0]);
    return 0;
}
