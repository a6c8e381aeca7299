/* A table on a budget that counts, and a reader that checks what it seals. For cmocka tests. */
#pragma once
#include "contract/checked.h"
#include "contract/layout.h"
#include "store/table.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <cmocka.h>

struct rig {
    /* Set before rig_open; zero gives a default. */
    struct ws_table_options options;
    uint64_t failing_take; /* counted from 1 */
    bool keeps_failing;

    struct ws_table *table;
    struct ws_error err;
    _Atomic uint64_t takes;
    _Atomic uint64_t taken_bytes;
    _Atomic uint64_t peak_bytes;
    size_t descriptors;

    /* After rig_seal. */
    int fd;
    uint64_t held_bytes;
    uint64_t huge_bytes;
    const uint8_t *base;
    uint64_t size_bytes;
    const struct ws_layout_header *header;
};

#define assert_ok(rig, call)                                                                       \
    do {                                                                                           \
        if (call)                                                                                  \
            fail_msg("%s", (rig)->err.message);                                                    \
    } while (0)

/* Checks the code, and that the message holds each of the texts. */
#define assert_fails(rig, call, code, ...)                                                         \
    rig_check_failure(rig, call, code, (const char *const[]){__VA_ARGS__, NULL})
void rig_check_failure(const struct rig *rig, int rc, int code, const char *const *texts);

int rig_open(struct rig *rig);

/* Seals a settled table, frees it, and checks the layout, the seals, every CRC and the charge. */
int rig_seal(struct rig *rig);

/* Settles first. */
int rig_finish(struct rig *rig);

/* Checks that all bytes and descriptors have come back. */
void rig_close(struct rig *rig);

/* From the words of ws_type_describe, such as "int32[*,3]". */
struct ws_type rig_type(const char *text);

size_t rig_column_count(const struct rig *rig);
const struct ws_layout_column *rig_column_at(const struct rig *rig, size_t position);
const char *rig_string(const struct rig *rig, uint64_t offset);

/* Fails unless there is such a column of this type. */
const struct ws_layout_column *rig_column(const struct rig *rig, const char *name,
                                          const char *type);

void rig_check_range(const struct rig *rig, struct ws_range range, const void *data, size_t bytes);
#define assert_holds(rig, range, type, ...)                                                        \
    rig_check_range(rig, range, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

/* SplitMix64. */
uint64_t rig_random(uint64_t *state);
