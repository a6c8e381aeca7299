/* warmset: datasets held once in RAM and shared by every process of one user.
 *
 * A function that can fail returns 0 or a WS_* code and fills the caller's `struct ws_error`.
 * Every close function accepts NULL. The library never prints and never exits. */
#ifndef WARMSET_H
#define WARMSET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WS_VERSION "0.1.0"
#define WS_API __attribute__((visibility("default")))
#define WS_MUST_CHECK __attribute__((warn_unused_result))

/* The values travel between client and server, so they never change. */
enum ws_code {
    WS_OK = 0,
    WS_INVALID = 1,      /* a wrong argument or option */
    WS_NOT_FOUND = 2,    /* no such file, or a pattern that matches nothing */
    WS_NO_DATASET = 3,   /* no dataset of that name */
    WS_NO_COLUMN = 4,    /* no column of that name */
    WS_BAD_DATA = 5,     /* a corrupt, truncated or unknown file */
    WS_SCHEMA = 6,       /* shards or columns that disagree */
    WS_LIMIT = 7,        /* past a stated limit */
    WS_NO_MEMORY = 8,    /* past the budget, or an allocation failed */
    WS_CHANGED = 9,      /* a file changed while it was read */
    WS_DENIED = 10,      /* a file, socket or folder that is not ours to use */
    WS_SYSTEM = 11,      /* any other failed system call */
    WS_SERVER = 12,      /* the server is gone, or speaks another protocol */
    WS_CANCELLED = 13,   /* the load was given up */
    WS_NEEDS_PYTHON = 14 /* only the Python package reads this source */
};

struct ws_error {
    int code;
    char message[2044]; /* the file, the place, the cause and the way out */
};

/* ---- The server. A client serves one thread at a time, and is safe to use after fork. ---- */

struct ws_client;
struct ws_dataset;

/* Starts the server if none runs. A NULL path means $WARMSET_SOCKET, or else the default. */
WS_API WS_MUST_CHECK int ws_connect(const char *socket_path, struct ws_client **out,
                                    struct ws_error *err);
WS_API void ws_disconnect(struct ws_client *client);

/* Reads the files, folders or globs, or attaches if they are warm. `options_json` is NULL or an
 * object with the keywords of the Python `load`: {"name": "n", "columns": ["x"]}. */
WS_API WS_MUST_CHECK int ws_load(struct ws_client *client, const char *const *paths,
                                 size_t path_count, const char *options_json,
                                 struct ws_dataset **out, struct ws_error *err);
WS_API WS_MUST_CHECK int ws_attach(struct ws_client *client, const char *name,
                                   struct ws_dataset **out, struct ws_error *err);
WS_API WS_MUST_CHECK int ws_drop(struct ws_client *client, const char *name, struct ws_error *err);

/* What `warmset ls --json` prints. The caller frees `*json` with free(). */
WS_API WS_MUST_CHECK int ws_list(struct ws_client *client, char **json, struct ws_error *err);

/* ---- Datasets and columns. They never change: any thread or forked child may read them. ---- */

struct ws_column;

/* Ends every view into the dataset. It may outlive the client and the server. */
WS_API void ws_dataset_close(struct ws_dataset *dataset);
WS_API uint64_t ws_dataset_rows(const struct ws_dataset *dataset);
WS_API size_t ws_dataset_column_count(const struct ws_dataset *dataset);

/* Both borrow from the dataset, and give NULL if there is no such column. */
WS_API const struct ws_column *ws_dataset_column(const struct ws_dataset *dataset, size_t index);
WS_API const struct ws_column *ws_dataset_find(const struct ws_dataset *dataset, const char *name);

WS_API const char *ws_column_name(const struct ws_column *column);

/* NumPy's name for the values ("float16", "datetime64[ns]", "U7"), or "binary" or "text". */
WS_API const char *ws_column_dtype(const struct ws_column *column);

/* The shape of one value, which for a fixed column is one row. Returns its length. */
WS_API size_t ws_column_shape(const struct ws_column *column, const uint64_t **shape);

/* Level 0 has rows + 1 offsets into level 1, and so on; the last level counts values. Gives NULL
 * past the last level, so at once for a fixed column. */
WS_API const int64_t *ws_column_offsets(const struct ws_column *column, size_t level);
WS_API const void *ws_column_values(const struct ws_column *column);

/* The values of one row, with no copy. Gives NULL if there is no such row. */
WS_API const void *ws_column_row(const struct ws_column *column, uint64_t row, size_t *bytes);

/* ---- Order and batches ---- */

/* Writes the rows at `count` positions of a shuffled epoch, starting at `position`. The order
 * depends on `rows`, `seed` and `epoch` alone, and is the same in every release. */
WS_API WS_MUST_CHECK int ws_order(uint64_t rows, uint64_t seed, uint64_t epoch, uint64_t position,
                                  size_t count, int64_t *out, struct ws_error *err);

struct ws_batches;
struct ws_batch;

/* One epoch of batches, gathered ahead by native threads. `options_json` is NULL or an object with
 * any of seed (shuffles), epoch, position, columns, remainder, rank, world_size, threads and
 * prefetch. Borrows the dataset. Serves one thread at a time; a forked child may carry on. */
WS_API WS_MUST_CHECK int ws_batches_open(const struct ws_dataset *dataset, size_t size,
                                         const char *options_json, struct ws_batches **out,
                                         struct ws_error *err);
WS_API void ws_batches_close(struct ws_batches *batches);

/* Sets `*out` to the next batch, or to NULL when the epoch is over. */
WS_API WS_MUST_CHECK int ws_batches_next(struct ws_batches *batches, struct ws_batch **out,
                                         struct ws_error *err);

/* The epoch's rows handed out so far on all ranks: the `position` that resumes here. */
WS_API uint64_t ws_batches_position(const struct ws_batches *batches);

/* A batch is private, writable, and valid until it is closed, even after its iterator is. */
WS_API void ws_batch_close(struct ws_batch *batch);

/* The real rows. With remainder "pad", zeros follow them up to the batch size. */
WS_API size_t ws_batch_rows(const struct ws_batch *batch);

/* `column` counts in the order of the `columns` option, or else the dataset's. */
WS_API void *ws_batch_values(const struct ws_batch *batch, size_t column);
WS_API int64_t *ws_batch_offsets(const struct ws_batch *batch, size_t column, size_t level);

#ifdef __cplusplus
}
#endif
#endif
