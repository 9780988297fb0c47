/* A picture that lies whole in memory. Turning it only changes its steps. */
#ifndef SDBS_IMAGE_RASTER_H
#define SDBS_IMAGE_RASTER_H

#include <stdbool.h>

#include "core/image/pixels.h"

typedef struct sdbs_raster {
    const uint8_t *data; /* the top left pixel, whose channels are adjacent */
    int64_t width, height;
    ptrdiff_t x_step, y_step; /* in bytes, and perhaps negative */
    int channels;             /* 1 or 3. Any that follow, such as alpha, are stepped over */
} sdbs_raster;

/* An orientation is the value of the Exif tag, from 1 (as stored) to 8. */
static inline bool sdbs_orientation_swaps_axes(int orientation) {
    return orientation >= 5;
}

typedef struct sdbs_reversal {
    bool x, y;
} sdbs_reversal;

/* Which axes of the upright picture run against the order in which they are stored. */
sdbs_reversal sdbs_reversed_when_upright(int orientation);

sdbs_raster sdbs_raster_upright(sdbs_raster stored, int orientation);

/* Where a box of the upright picture lies in the stored one, which has this width and height. */
sdbs_area sdbs_area_as_stored(sdbs_area upright, int orientation, int64_t width, int64_t height);

/* Gives `sink` the pixels in `box`. False if out of memory. */
bool sdbs_raster_pour(const sdbs_raster *raster, sdbs_area box, sdbs_row_sink *sink);

#endif
