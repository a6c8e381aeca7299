/* Protocol Buffers' wire format, read in place. Malformed input gives false, never a bad read. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ws_bytes {
    const uint8_t *next;
    const uint8_t *end;
};

static inline size_t ws_bytes_left(struct ws_bytes bytes)
{
    return (size_t)(bytes.end - bytes.next);
}

enum ws_wire_type {
    WS_WIRE_VARINT = 0,
    WS_WIRE_FIXED64 = 1,
    WS_WIRE_BYTES = 2,
    WS_WIRE_FIXED32 = 5
};

#define WS_TAG(number, wire_type) ((number) << 3 | (wire_type))

struct ws_field {
    uint64_t tag;
    struct ws_bytes body; /* what follows the tag and the length, whatever the wire type */
};

static inline bool ws_varint_read(struct ws_bytes *in, uint64_t *out)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 70 && in->next < in->end; shift += 7) {
        uint8_t byte = *in->next++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *out = value;
            return true;
        }
    }
    return false;
}

static inline bool ws_field_read(struct ws_bytes *in, struct ws_field *out)
{
    uint64_t bytes;
    if (!ws_varint_read(in, &out->tag) || out->tag < WS_TAG(1, 0) || out->tag > UINT32_MAX)
        return false;
    unsigned wire_type = out->tag & 7;
    if (wire_type == WS_WIRE_BYTES) {
        if (!ws_varint_read(in, &bytes))
            return false;
    } else if (wire_type == WS_WIRE_VARINT) {
        struct ws_bytes rest = *in;
        if (!ws_varint_read(&rest, &bytes))
            return false;
        bytes = (uint64_t)(rest.next - in->next);
    } else if (wire_type == WS_WIRE_FIXED32 || wire_type == WS_WIRE_FIXED64) {
        bytes = wire_type == WS_WIRE_FIXED32 ? 4 : 8;
    } else {
        return false;
    }
    if (bytes > ws_bytes_left(*in))
        return false;
    out->body = (struct ws_bytes){in->next, in->next + bytes};
    in->next += bytes;
    return true;
}

/* Decodes varints that lie end to end, until `in` is empty or `capacity` of them are written to
 * `out`, which needs no alignment. It may scribble on all of that capacity. */
bool ws_varints_read(struct ws_bytes *in, uint8_t *out, size_t capacity, size_t *count);
