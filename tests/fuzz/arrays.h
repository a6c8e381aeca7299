/* What the npy and npz fuzzers share. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Reads the bytes as a shard of arrays, and aborts unless each column is then filled exactly. */
void fuzz_arrays(const uint8_t *data, size_t size);
