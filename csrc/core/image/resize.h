/* Resizes a picture as it flows by, one axis after the other, rounding to 8 bits in between. */
#ifndef SDBS_IMAGE_RESIZE_H
#define SDBS_IMAGE_RESIZE_H

#include "core/image/chain.h"

typedef struct sdbs_resize {
    sdbs_scaling x, y;
    bool mirror; /* reverses the wanted columns */
} sdbs_resize;

void sdbs_prepend_resize(sdbs_chain *chain, const sdbs_resize *resize, sdbs_filter filter);

#endif
