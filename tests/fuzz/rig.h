/* Runs a format over bytes in memory, into a real table, and aborts if a promise is broken. */
#pragma once
#include "formats/format.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Loads one shard twice: whole, and in the smallest steps that a stream may take. Both must fail
 * with a message, or seal the same sound columns; either way the budget must be given back.
 * `options` may be NULL. A `path` of NULL makes it a shard that a client feeds. */
void rig_load(const struct ws_format *format, const json_t *options, const char *path,
              const uint8_t *data, size_t size);

/* Splits an input at its first NUL into JSON and the rest. Gives NULL if that is not JSON. */
json_t *rig_take_json(const uint8_t **data, size_t *size);
