/* Files that are nothing but numbers of one dtype, such as tokens. */
#include "contract/checked.h"
#include "formats/array.h"
#include "formats/table.h"

#include <inttypes.h>
#include <stdlib.h>

static const char column[] = "data";

static int open_flat(struct ws_source *source, void **state, struct ws_error *err)
{
    const char *dtype = json_string_value(json_object_get(source->options, "dtype"));
    if (!dtype)
        return ws_fail(err, WS_INVALID,
                       "flat files do not say what they hold. Give dtype=, such as \"uint16\".");
    struct ws_type *type = malloc(sizeof *type);
    if (!type)
        return ws_fail(err, WS_NO_MEMORY, "no memory left for a type");
    int rc = ws_type_init(type, dtype, err);
    if (!rc && (ws_type_is_bytes(type) || !ws_type_value_bytes(type)))
        rc = ws_fail(err, WS_INVALID,
                     "rows of a flat file need a fixed size above 0. Give a dtype such as uint8.");
    if (rc)
        free(type);
    else
        *state = type;
    return rc;
}

static int describe(void *state, const struct ws_array_file *file, struct ws_arrays *out,
                    struct ws_error *err)
{
    const struct ws_type *type = state;
    uint64_t row_bytes = ws_type_value_bytes(type);
    char text[WS_TYPE_TEXT_BYTES];
    if (file->bytes % row_bytes)
        return ws_fail(err, WS_BAD_DATA,
                       "its %" PRIu64 " bytes are not whole rows of %s, which take %" PRIu64
                       " bytes each. Check dtype=, or copy the file again if it is cut short.",
                       file->bytes, ws_type_describe(type, text), row_bytes);
    if (!ws_array_file_wants(file, column))
        return ws_fail(err, WS_NO_COLUMN, "a flat file has only the column \"%s\"", column);
    struct ws_array *array;
    struct ws_array_field *field;
    int rc = ws_arrays_add(out, &array, err);
    if (!rc)
        rc = ws_array_add_field(array, column, &field, err);
    if (rc)
        return rc;
    out->rows = array->rows = file->bytes / row_bytes;
    array->stored_bytes = file->bytes;
    array->element_bytes = field->item_bytes = type->item_bytes;
    array->row_elements = row_bytes / type->item_bytes;
    array->row_axes = type->ndim;
    field->type = *type;
    field->run_items = 1;
    return 0;
}

static const struct ws_array_format arrays = {.describe = describe};
const struct ws_format ws_format_flat = {
    .name = "flat", .open = open_flat, .close = free, .arrays = &arrays};
