#include "core/dataset.h"

#include "contract/checked.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct ws_dataset {
    int fd;
    uint8_t *base;
    size_t size_bytes;
    struct ws_column *columns;
    size_t column_count;
};

static int require_seals(int fd, struct ws_error *err)
{
    const int wanted = F_SEAL_WRITE | F_SEAL_SHRINK;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & wanted) != wanted)
        return ws_fail(err, WS_SERVER,
                       "the server sent a dataset that is not sealed. Run `warmset stop` and load "
                       "it again.");
    return 0;
}

/* The kernel maps huge pages only where the address and the file offset agree modulo their size. */
static int map_on_huge_page_boundary(struct ws_dataset *dataset, struct ws_error *err)
{
    struct stat status;
    if (fstat(dataset->fd, &status))
        return ws_fail_errno(err, errno, "cannot examine the dataset's descriptor");
    size_t bytes = ws_round_up((uint64_t)status.st_size, (uint64_t)sysconf(_SC_PAGESIZE));
    uint8_t *room = mmap(NULL, bytes + WS_HUGE_PAGE_BYTES, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return ws_fail_errno(err, errno,
                             "cannot reserve addresses for the dataset (see ulimit -v)");
    size_t lead = -(uintptr_t)room % WS_HUGE_PAGE_BYTES;
    void *base = mmap(room + lead, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, dataset->fd, 0);
    /* Some kernels refuse any shared mapping of a write-sealed file. */
    if (base == MAP_FAILED && errno == EPERM)
        base = mmap(room + lead, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, dataset->fd, 0);
    if (base == MAP_FAILED) {
        int errnum = errno;
        munmap(room, bytes + WS_HUGE_PAGE_BYTES);
        return ws_fail_errno(err, errnum, "cannot map the dataset");
    }
    if (lead)
        munmap(room, lead);
    munmap(room + lead + bytes, WS_HUGE_PAGE_BYTES - lead);
    /* A core dump would read the holes, which takes RAM for good, and write out all the data. */
    madvise(base, bytes, MADV_DONTDUMP);
    dataset->base = base;
    dataset->size_bytes = (size_t)status.st_size;
    return 0;
}

static int index_columns(struct ws_dataset *dataset, struct ws_error *err)
{
    const uint8_t *base = dataset->base;
    const struct ws_layout_header *header = ws_dataset_header(dataset);
    const struct ws_layout_column *stored = (const void *)(base + header->columns.offset);
    dataset->column_count = header->columns.bytes / sizeof *stored;
    dataset->columns = calloc(dataset->column_count + 1, sizeof *dataset->columns);
    if (!dataset->columns)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a dataset's columns");
    for (size_t i = 0; i < dataset->column_count; i++) {
        struct ws_column *column = &dataset->columns[i];
        column->name = (const char *)base + header->strings.offset + stored[i].name;
        column->type = stored[i].type;
        column->rows = header->rows;
        column->values = base + stored[i].values.offset;
        for (unsigned level = 0; level < ws_type_levels(&column->type); level++)
            column->offsets[level] = (const int64_t *)(base + stored[i].offsets[level].offset);
    }
    return 0;
}

int ws_dataset_open(int fd, bool draft, struct ws_dataset **out, struct ws_error *err)
{
    struct ws_dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset) {
        close(fd);
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a dataset handle");
    }
    dataset->fd = fd;
    /* Seals first: bounds checked on a file that can still change prove nothing. */
    int rc = draft ? 0 : require_seals(fd, err);
    if (!rc)
        rc = map_on_huge_page_boundary(dataset, err);
    if (!rc)
        rc = ws_layout_check(dataset->base, dataset->size_bytes, err);
    if (!rc)
        rc = index_columns(dataset, err);
    if (rc) {
        ws_dataset_close(dataset);
        return rc;
    }
    *out = dataset;
    return 0;
}

void ws_dataset_close(struct ws_dataset *dataset)
{
    if (!dataset)
        return;
    if (dataset->base)
        munmap(dataset->base, dataset->size_bytes);
    close(dataset->fd);
    free(dataset->columns);
    free(dataset);
}

void ws_dataset_narrow(struct ws_dataset *dataset,
                       bool (*keep)(const char *name, const void *context), const void *context)
{
    size_t kept = 0;
    for (size_t i = 0; i < dataset->column_count; i++)
        if (keep(dataset->columns[i].name, context))
            dataset->columns[kept++] = dataset->columns[i];
    dataset->column_count = kept;
}

const struct ws_layout_header *ws_dataset_header(const struct ws_dataset *dataset)
{
    return (const struct ws_layout_header *)dataset->base;
}

uint64_t ws_dataset_rows(const struct ws_dataset *dataset)
{
    return ws_dataset_header(dataset)->rows;
}

size_t ws_dataset_column_count(const struct ws_dataset *dataset)
{
    return dataset->column_count;
}

const struct ws_column *ws_dataset_column(const struct ws_dataset *dataset, size_t index)
{
    return index < dataset->column_count ? &dataset->columns[index] : NULL;
}

const struct ws_column *ws_dataset_find(const struct ws_dataset *dataset, const char *name)
{
    for (size_t i = 0; i < dataset->column_count; i++)
        if (strcmp(dataset->columns[i].name, name) == 0)
            return &dataset->columns[i];
    return NULL;
}

const char *ws_column_name(const struct ws_column *column)
{
    return column->name;
}

const char *ws_column_dtype(const struct ws_column *column)
{
    return column->type.dtype;
}

size_t ws_column_shape(const struct ws_column *column, const uint64_t **shape)
{
    *shape = column->type.shape;
    return column->type.ndim;
}

const int64_t *ws_column_offsets(const struct ws_column *column, size_t level)
{
    return level < WS_MAX_LEVELS ? column->offsets[level] : NULL;
}

const void *ws_column_values(const struct ws_column *column)
{
    return column->values;
}

const void *ws_column_row(const struct ws_column *column, uint64_t row, size_t *bytes)
{
    if (row >= column->rows)
        return NULL;
    uint64_t begin = row, end = row + 1;
    for (unsigned level = 0; level < ws_type_levels(&column->type); level++) {
        begin = (uint64_t)column->offsets[level][begin];
        end = (uint64_t)column->offsets[level][end];
    }
    uint64_t value_bytes = ws_type_value_bytes(&column->type);
    *bytes = (end - begin) * value_bytes;
    return column->values + begin * value_bytes;
}
