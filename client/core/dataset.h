/* A sealed dataset, mapped read-only into this process. warmset.h has the rest of its functions. */
#pragma once
#include "contract/layout.h"

struct ws_column {
    const char *name;
    struct ws_type type;
    uint64_t rows;
    const int64_t *offsets[WS_MAX_LEVELS];
    const uint8_t *values;
};

/* Takes `fd`, also on failure. It stays open while the dataset does: it carries the lease, and a
 * new server adopts the dataset through it. Only a `draft` may lack the seals. */
WS_MUST_CHECK int ws_dataset_open(int fd, bool draft, struct ws_dataset **out,
                                  struct ws_error *err);

/* Hides the columns that `keep` refuses. Call it before the dataset is shared. */
void ws_dataset_narrow(struct ws_dataset *dataset,
                       bool (*keep)(const char *name, const void *context), const void *context);

/* The start of the mapping, to which the header's checked ranges refer. */
const struct ws_layout_header *ws_dataset_header(const struct ws_dataset *dataset);
