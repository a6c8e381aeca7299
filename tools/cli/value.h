/* Prints the values of any column. */
#pragma once
#include "core/dataset.h"

/* As JSON a value is whole, with null for NaN, infinity and NaT, hex for bytes, and a pair for a
 * complex number. Otherwise it is cut to about a line. */
void print_value(const struct ws_column *column, uint64_t row, bool as_json);
