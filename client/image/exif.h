/* The one EXIF field that changes pixels. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* The orientation, 1 to 8, in a TIFF structure. Viewers show an image whose EXIF is damaged as it
 * is stored, so anything unreadable gives 1. */
int ws_exif_orientation(const uint8_t *tiff, size_t bytes);
