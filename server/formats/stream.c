#include "formats/stream.h"

#include "contract/checked.h"

#include <isa-l/crc.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

enum {
    GZIP_OR_ZLIB_WINDOW = 15 + 32,
    DIRECT_READ_BYTES = 4096 /* below this, a copy is cheaper than a call into the source */
};

/* Gives zlib's last status. */
static int inflate_start(const uint8_t *head, size_t head_bytes, uint8_t *out, size_t *out_bytes)
{
    z_stream zlib = {.next_in = head, .avail_in = (uInt)head_bytes, .avail_out = (uInt)*out_bytes};
    zlib.next_out = out;
    int status = inflateInit2(&zlib, GZIP_OR_ZLIB_WINDOW);
    while (status == Z_OK) {
        status = inflate(&zlib, Z_SYNC_FLUSH);
        if (status == Z_STREAM_END && zlib.avail_in)
            status = inflateReset(&zlib);
    }
    *out_bytes -= zlib.avail_out;
    inflateEnd(&zlib);
    return status;
}

size_t ws_inflate_head(const uint8_t *head, size_t head_bytes, uint8_t *out, size_t out_bytes)
{
    inflate_start(head, head_bytes, out, &out_bytes);
    return out_bytes;
}

static bool starts_a_tfrecord(const uint8_t *head, size_t head_bytes)
{
    if (head_bytes < 12)
        return false;
    uint32_t stored;
    memcpy(&stored, head + 8, sizeof stored);
    uint32_t crc = ~crc32_iscsi((uint8_t *)head, 8, UINT32_MAX);
    return stored == ((crc >> 15 | crc << 17) + 0xa282ead8U);
}

/* Two letters such as "x^" or "hb" make a valid zlib header, so what follows has to inflate. */
static bool inflates(const uint8_t *head, size_t head_bytes)
{
    uint8_t out[4 * WS_HEAD_BYTES];
    size_t out_bytes = sizeof out;
    int status = inflate_start(head, ws_min(head_bytes, WS_HEAD_BYTES), out, &out_bytes);
    bool cut_by_us = head_bytes >= WS_HEAD_BYTES || out_bytes == sizeof out;
    return status == Z_STREAM_END || (status == Z_BUF_ERROR && cut_by_us);
}

enum ws_compression ws_compression_detect(const uint8_t *head, size_t head_bytes)
{
    if (head_bytes < 2)
        return WS_PLAIN;
    unsigned start = (unsigned)head[0] << 8 | head[1];
    bool gzip = start == 0x1f8b && (head_bytes == 2 || head[2] == Z_DEFLATED);
    bool zlib = (start & 0x8f20) == Z_DEFLATED << 8 && start % 31 == 0;
    if (!(gzip || zlib) || starts_a_tfrecord(head, head_bytes))
        return WS_PLAIN;
    if (gzip)
        return WS_GZIP;
    /* No text starts with the usual headers, so a damaged stream is still called what it is. */
    bool arabic = head_bytes > 2 && (head[2] & 0xc0) == 0x80;
    bool usual = start == 0x789c || start == 0x7801 || (start == 0x78da && !arabic);
    return usual || inflates(head, head_bytes) ? WS_ZLIB : WS_PLAIN;
}

int ws_stream_read(struct ws_stream *stream, void *out, size_t bytes, size_t *got,
                   struct ws_error *err)
{
    for (*got = 0; *got < bytes;) {
        uint8_t *to = (uint8_t *)out + *got;
        size_t part = bytes - *got;
        int rc;
        if (!ws_stream_available(stream) && stream->read_into && part >= DIRECT_READ_BYTES) {
            rc = stream->read_into(stream, to, part, &part, err);
        } else {
            rc = ws_stream_peek(stream, 1, err);
            part = rc ? 0 : ws_min(part, ws_stream_available(stream));
            if (part) {
                memcpy(to, stream->next, part);
                stream->next += part;
            }
        }
        if (rc || !part)
            return rc;
        *got += part;
    }
    return 0;
}
