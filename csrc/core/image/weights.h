/* The weights that scale one axis of a picture, with antialiasing.
 *
 * Each output pixel is a weighted sum of neighbouring source pixels, its taps. Halving a row with
 * the bilinear filter gives output 1 the taps 1, 2, 3 and 4, weighted 1/8, 3/8, 3/8 and 1/8.
 * Weights have 22 fractional bits, as Pillow's have, so that the sums round as Pillow's do. */
#ifndef SDBS_IMAGE_WEIGHTS_H
#define SDBS_IMAGE_WEIGHTS_H

#include <stdbool.h>

#include "core/image/pixels.h"

#define SDBS_WEIGHT_BITS 22
/* Processors multiply 16-bit numbers fastest, so a weight is kept as (high << 11) + low. */
#define SDBS_LOW_BITS 11

typedef enum sdbs_filter { SDBS_BILINEAR, SDBS_BICUBIC } sdbs_filter;

/* The stretch of `length` pixels that starts `offset` into `source` becomes `scaled` pixels.
 * Nothing outside `source` is read, as if it had been cropped first. */
typedef struct sdbs_scaling {
    sdbs_interval source;
    double offset, length;
    int64_t scaled;
} sdbs_scaling;

typedef struct sdbs_weights {
    int64_t outputs;    /* the arrays go on to a multiple of 4, with weights of 0 */
    sdbs_interval read; /* the source pixels that any output needs */
    int most_taps;
    int reach;           /* as sdbs_scaling_reach */
    size_t stride;       /* from one output's weights to the next: a multiple of 8, padded with 0 */
    int32_t *start;      /* each output's first tap, counted from read.first */
    int32_t *taps;       /* and how many it has */
    int16_t *high, *low; /* [output * stride + tap] */
} sdbs_weights;

/* Whether scaling would only copy pixels. */
bool sdbs_scaling_is_copy(const sdbs_scaling *scaling);

/* The widest that the filter gets, in source pixels. */
int sdbs_scaling_reach(const sdbs_scaling *scaling, sdbs_filter filter);

/* How much memory sdbs_weights_compute needs. */
size_t sdbs_weights_bytes(const sdbs_scaling *scaling, sdbs_filter filter, int64_t outputs);

/* The weights of the `wanted` scaled pixels, last first if `reversed`. They live in `memory`,
 * which is aligned as malloc's is. */
sdbs_weights sdbs_weights_compute(const sdbs_scaling *scaling, sdbs_filter filter,
                                  sdbs_interval wanted, bool reversed, void *memory);

/* Gives every output the most taps, all inside `read`, by adding taps of weight 0. */
void sdbs_weights_equalise(sdbs_weights *weights);

static inline int32_t sdbs_weight(const sdbs_weights *weights, int64_t output, int tap) {
    size_t at = (size_t)output * weights->stride + (size_t)tap;
    return weights->high[at] * (1 << SDBS_LOW_BITS) + weights->low[at];
}

#endif
