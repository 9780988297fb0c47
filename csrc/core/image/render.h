/* Turns a source into the pixels of a framing, reading no more of it than the framing needs. */
#ifndef SDBS_IMAGE_RENDER_H
#define SDBS_IMAGE_RENDER_H

#include "core/base/error.h"
#include "core/image/convert.h"
#include "core/image/crop.h"
#include "core/image/decoder.h"
#include "core/image/markers.h"
#include "core/image/raster.h"

typedef struct sdbs_rendering {
    const sdbs_kernels *kernels;
    sdbs_filter filter;
    const sdbs_pixel_format *format;
    sdbs_framing framing; /* of the source once it is reduced and upright */
    void *target;         /* holds exactly framing.kept, in that format */
} sdbs_rendering;

sdbs_code sdbs_render_raster(const sdbs_rendering *rendering, const sdbs_raster *raster,
                             sdbs_error *error);

/* `jpeg` is plain. Fails with SDBS_CORRUPT and the decoder's own words. */
sdbs_code sdbs_render_jpeg(const sdbs_rendering *rendering, const sdbs_jpeg_decoder *decoder,
                           const sdbs_jpeg *jpeg, int reduction, sdbs_error *error);

#endif
