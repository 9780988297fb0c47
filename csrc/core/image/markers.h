/* Walks a JPEG file from marker to marker, without decoding it.
 *
 * A decoder that stops below the crop never sees that the file is cut off. This walk always goes
 * to the end marker, so whether a file is damaged depends neither on the crop nor on the decoder.
 * A changed bit inside a scan cannot be seen: JPEG has no checksum. */
#ifndef SDBS_IMAGE_MARKERS_H
#define SDBS_IMAGE_MARKERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A decoder goes over the whole picture for each scan. Encoders write a dozen or so. */
#define SDBS_MAX_JPEG_SCANS 100

typedef struct sdbs_jpeg {
    const uint8_t *data;
    size_t size;
    int64_t width, height; /* as stored */
    int components;
    int orientation; /* Exif's, or 1 */
    bool lossless;
    bool plain; /* 8-bit grey or three-channel colour, baseline or progressive, Huffman-coded */
} sdbs_jpeg;

bool sdbs_is_jpeg(const uint8_t *data, size_t size);

/* NULL if the file is whole, and otherwise what is wrong with it. */
const char *sdbs_jpeg_inspect(const uint8_t *data, size_t size, sdbs_jpeg *jpeg);

#endif
