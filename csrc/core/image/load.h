/* The native stage of load_image: from a path, encoded bytes or an array, to pixels.
 *
 * Plain JPEGs and arrays never enter the host. For the rest it is asked one of these:
 *
 *     "path"      of an object: the path that it stands for, as bytes, or None
 *     "content"   of any other object: the encoded bytes or the array that it stands for
 *     "read"      of text that cannot be opened, such as a URL: its bytes
 *     "upright"   of bytes that are no JPEG: their pixels, turned as their Exif says
 *     "1" to "8"  of other bytes: their pixels as stored, with each side divided by that number
 *
 * Pixels come as an array. Text in their place says why the bytes cannot be decoded. */
#ifndef SDBS_IMAGE_LOAD_H
#define SDBS_IMAGE_LOAD_H

#include "core/image/render.h"
#include "core/ops/native.h"

/* Of a source and of a result. Pillow refuses more pixels too, so every build agrees. */
#define SDBS_MAX_PIXELS 178956970
#define SDBS_MAX_SIDE 1000000

typedef struct sdbs_image_loader {
    sdbs_native native;
    sdbs_crop crop;
    sdbs_filter filter;
    sdbs_pixel_format format;
    bool exif, draft;
    const sdbs_jpeg_decoder *decoder; /* NULL leaves every JPEG to the host */
} sdbs_image_loader;

/* Fills in `native`, once the rest is set. */
void sdbs_image_loader_finish(sdbs_image_loader *loader);

#endif
