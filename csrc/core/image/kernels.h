/* The inner loops, once for each kind of processor. All sets give the same bytes. */
#ifndef SDBS_IMAGE_KERNELS_H
#define SDBS_IMAGE_KERNELS_H

#include "core/image/weights.h"

typedef struct sdbs_kernels {
    const char *name;
    /* Scales each row of `from` into the same row of `to`, by equalised weights. */
    void (*across)(const sdbs_weights *weights, int channels, sdbs_strip from, sdbs_strip to);
    /* Sums `bytes` of each of an output's taps, which are whole rows. `rows` has one more
     * readable row than there are taps. */
    void (*down)(const sdbs_weights *weights, int64_t output, const uint8_t *const *rows,
                 size_t bytes, uint8_t *to);
    /* These three touch nothing past their `count` pixels. */
    void (*rgb_to_grey)(const uint8_t *from, size_t count, uint8_t *to);
    void (*grey_to_rgb)(const uint8_t *from, size_t count, uint8_t *to);
    void (*rgb_to_planes)(const uint8_t *from, size_t count, uint8_t *red, uint8_t *green,
                          uint8_t *blue);
} sdbs_kernels;

extern const sdbs_kernels sdbs_portable_kernels;

/* Each is NULL on a processor without those instructions. */
const sdbs_kernels *sdbs_avx_kernels(void);
const sdbs_kernels *sdbs_avx2_kernels(void);
const sdbs_kernels *sdbs_neon_kernels(void);

const sdbs_kernels *sdbs_fastest_kernels(void);
/* The fastest where they take turns with a decoder, which needs most of the time. */
const sdbs_kernels *sdbs_kernels_beside_decoder(void);

#endif
