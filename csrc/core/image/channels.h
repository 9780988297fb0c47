/* Loops over channels that compilers vectorise well, for each set of kernels to compile anew. */
#ifndef SDBS_IMAGE_CHANNELS_H
#define SDBS_IMAGE_CHANNELS_H

#include <stddef.h>
#include <stdint.h>

/* The luma of ITU-R BT.601, 0.299 R + 0.587 G + 0.114 B, with 16 fractional bits. */
static inline void sdbs_rgb_to_grey(const uint8_t *restrict from, size_t count,
                                    uint8_t *restrict to) {
    for (size_t i = 0; i < count; i++) {
        const uint8_t *rgb = from + 3 * i;
        to[i] = (uint8_t)((19595U * rgb[0] + 38470U * rgb[1] + 7471U * rgb[2] + 32768U) >> 16);
    }
}

static inline void sdbs_grey_to_rgb(const uint8_t *restrict from, size_t count,
                                    uint8_t *restrict to) {
    for (size_t i = 0; i < count; i++)
        to[3 * i] = to[3 * i + 1] = to[3 * i + 2] = from[i];
}

static inline void sdbs_rgb_to_planes(const uint8_t *restrict from, size_t count,
                                      uint8_t *restrict red, uint8_t *restrict green,
                                      uint8_t *restrict blue) {
    for (size_t i = 0; i < count; i++) {
        red[i] = from[3 * i];
        green[i] = from[3 * i + 1];
        blue[i] = from[3 * i + 2];
    }
}

#endif
