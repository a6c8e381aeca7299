#include "support/store_rig.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static int take(void *context, uint64_t bytes, struct ws_error *err)
{
    struct rig *rig = context;
    uint64_t number = ++rig->takes;
    bool fails = rig->failing_take &&
                 (rig->keeps_failing ? number >= rig->failing_take : number == rig->failing_take);
    if (fails || rig->taken_bytes + bytes > rig->options.budget.limit_bytes)
        return ws_fail(err, WS_NO_MEMORY, "over the budget");
    rig->taken_bytes += bytes;
    rig->peak_bytes = ws_max(rig->peak_bytes, rig->taken_bytes);
    return 0;
}

static void give_back(void *context, uint64_t bytes)
{
    ((struct rig *)context)->taken_bytes -= bytes;
}

static size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

void rig_check_failure(const struct rig *rig, int rc, int code, const char *const *texts)
{
    if (rc != code)
        fail_msg("got code %d, not %d: %s", rc, code, rc ? rig->err.message : "");
    assert_int_equal(rig->err.code, code);
    for (; *texts; texts++)
        if (!strstr(rig->err.message, *texts))
            fail_msg("'%s' is not in: %s", *texts, rig->err.message);
}

int rig_open(struct rig *rig)
{
    uint64_t limit_bytes = rig->options.budget.limit_bytes;
    rig->options.budget =
        (struct ws_budget){take, give_back, rig, limit_bytes ? limit_bytes : WS_GIB};
    rig->options.threads = rig->options.threads ? rig->options.threads : 2;
    rig->descriptors = count_descriptors();
    rig->fd = -1;
    return ws_table_new(&rig->options, &rig->table, &rig->err);
}

static uint32_t crc_of(const struct rig *rig, uint32_t crc, struct ws_range range)
{
    return (uint32_t)crc32_z(crc, rig->base + range.offset, range.bytes);
}

static void check_sealed(struct rig *rig)
{
    assert_true(fcntl(rig->fd, F_GET_SEALS) & F_SEAL_WRITE);
    assert_ok(rig, ws_layout_check(rig->base, rig->size_bytes, &rig->err));
    for (size_t i = 0; i < rig_column_count(rig); i++) {
        const struct ws_layout_column *column = rig_column_at(rig, i);
        uint32_t crc = 0;
        for (unsigned level = 0; level < ws_type_levels(&column->type); level++)
            crc = crc_of(rig, crc, column->offsets[level]);
        assert_int_equal(column->offsets_crc, crc);
        assert_int_equal(column->values_crc, crc_of(rig, 0, column->values));
    }
    struct stat status;
    assert_int_equal(fstat(rig->fd, &status), 0);
    assert_int_equal(rig->held_bytes, status.st_blocks * 512);
    assert_int_equal(rig->held_bytes, rig->taken_bytes);
}

int rig_seal(struct rig *rig)
{
    json_t *manifest = json_object();
    int rc = ws_table_seal(rig->table, manifest, &rig->fd, &rig->held_bytes, &rig->err);
    rig->huge_bytes = (uint64_t)json_integer_value(json_object_get(manifest, "huge_page_bytes"));
    json_decref(manifest);
    if (rc)
        return rc;
    ws_table_free(rig->table);
    rig->table = NULL;
    rig->size_bytes = (uint64_t)lseek(rig->fd, 0, SEEK_END);
    rig->base = mmap(NULL, rig->size_bytes, PROT_READ, MAP_PRIVATE, rig->fd, 0);
    assert_ptr_not_equal(rig->base, MAP_FAILED);
    rig->header = (const struct ws_layout_header *)rig->base;
    check_sealed(rig);
    return 0;
}

int rig_finish(struct rig *rig)
{
    int rc = ws_table_settle(rig->table, &rig->err);
    return rc ? rc : rig_seal(rig);
}

void rig_close(struct rig *rig)
{
    ws_table_free(rig->table);
    if (rig->base)
        munmap((void *)rig->base, rig->size_bytes);
    if (rig->fd >= 0)
        close(rig->fd);
    assert_int_equal(rig->taken_bytes, rig->held_bytes);
    assert_int_equal(count_descriptors(), rig->descriptors);
}

struct ws_type rig_type(const char *text)
{
    char dtype[32] = {0};
    size_t length = strcspn(text, "[");
    memcpy(dtype, text, length);
    struct ws_type type;
    struct ws_error err;
    assert_int_equal(ws_type_init(&type, dtype, &err), 0);
    for (text += length; *text == '[' || *text == ','; text += strcspn(text, ",]")) {
        if (*++text == '*')
            type.depth++;
        else
            type.shape[type.ndim++] = strtoull(text, NULL, 10);
    }
    return type;
}

size_t rig_column_count(const struct rig *rig)
{
    return rig->header->columns.bytes / sizeof(struct ws_layout_column);
}

const struct ws_layout_column *rig_column_at(const struct rig *rig, size_t position)
{
    return (const struct ws_layout_column *)(rig->base + rig->header->columns.offset) + position;
}

const char *rig_string(const struct rig *rig, uint64_t offset)
{
    return (const char *)rig->base + rig->header->strings.offset + offset;
}

const struct ws_layout_column *rig_column(const struct rig *rig, const char *name, const char *type)
{
    size_t i = 0;
    while (i < rig_column_count(rig) &&
           strcmp(rig_string(rig, rig_column_at(rig, i)->name), name) != 0)
        i++;
    if (i == rig_column_count(rig))
        fail_msg("there is no column %s", name);
    char text[WS_TYPE_TEXT_BYTES];
    assert_string_equal(ws_type_describe(&rig_column_at(rig, i)->type, text), type);
    return rig_column_at(rig, i);
}

void rig_check_range(const struct rig *rig, struct ws_range range, const void *data, size_t bytes)
{
    assert_int_equal(range.bytes, bytes);
    assert_true(!bytes || memcmp(rig->base + range.offset, data, bytes) == 0);
}

uint64_t rig_random(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}
