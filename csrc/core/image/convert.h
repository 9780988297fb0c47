/* The sinks that change what a pixel is: its channels, its layout and its type. */
#ifndef SDBS_IMAGE_CONVERT_H
#define SDBS_IMAGE_CONVERT_H

#include "core/image/chain.h"

typedef struct sdbs_pixel_format {
    int channels;  /* 1 or 3 */
    bool planar;   /* CHW, not HWC */
    int item_size; /* 1, 2 or 4 bytes */
    /* Wider items are looked up by channel and level, which is exact and covers normalising. */
    union {
        uint16_t of_2_bytes[3][256];
        uint32_t of_4_bytes[3][256];
    } items;
} sdbs_pixel_format;

/* Starts a chain. The writer fills `target`, which holds exactly the wanted box in this format.
 * The chain may have one channel where the format has three. */
void sdbs_prepend_writer(sdbs_chain *chain, const sdbs_pixel_format *format, void *target);

/* Lets a chain of one channel take RGB. */
void sdbs_prepend_grey(sdbs_chain *chain);

#endif
