/* The least that libjpeg-turbo needs for a crop: its rows and columns at a reduced scale, with no
 * resizing. It shares no code with warmset. A bad file ends the process. */
#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>

enum {
    ROWS_AT_ONCE = 16
};

struct crop {
    int64_t file, top, left, height, width, reduction; /* the box is at the reduced scale */
};

/* Each crop goes to `out`, as RGB rows of `stride` bytes. Returns the last one's first column. */
int64_t decode_crops(const uint8_t *const *files, const int64_t *sizes, const struct crop *crops,
                     size_t count, uint8_t *out, size_t stride);

int64_t decode_crops(const uint8_t *const *files, const int64_t *sizes, const struct crop *crops,
                     size_t count, uint8_t *out, size_t stride)
{
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct info = {.err = jpeg_std_error(&errors)};
    jpeg_create_decompress(&info);
    JDIMENSION left = 0;
    for (const struct crop *crop = crops; crop < crops + count; crop++) {
        jpeg_mem_src(&info, files[crop->file], sizes[crop->file]);
        jpeg_read_header(&info, TRUE);
        info.scale_denom = crop->reduction;
        jpeg_start_decompress(&info);
        JDIMENSION width = crop->width;
        left = crop->left;
        jpeg_crop_scanline(&info, &left, &width);
        jpeg_skip_scanlines(&info, crop->top);
        for (int64_t done = 0; done < crop->height;) {
            JSAMPROW rows[ROWS_AT_ONCE];
            JDIMENSION wanted = 0;
            for (; wanted < ROWS_AT_ONCE && done + wanted < crop->height; wanted++)
                rows[wanted] = out + (done + wanted) * stride;
            done += jpeg_read_scanlines(&info, rows, wanted);
        }
        jpeg_abort_decompress(&info);
    }
    jpeg_destroy_decompress(&info);
    return left;
}
