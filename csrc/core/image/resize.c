#include "core/image/resize.h"

#include <string.h>

#include "core/base/numbers.h"

typedef struct across {
    sdbs_row_sink sink;
    const sdbs_kernels *kernels;
    int channels;
    sdbs_weights weights;
    sdbs_strip scaled;
} across;

static void take_across(sdbs_row_sink *sink, sdbs_strip strip) {
    across *self = (across *)sink;
    self->scaled.rows = strip.rows;
    self->kernels->across(&self->weights, self->channels, strip, self->scaled);
    sink->next->take(sink->next, self->scaled);
}

static void prepend_across(sdbs_chain *chain, const sdbs_resize *resize, sdbs_filter filter) {
    sdbs_interval *wanted = &chain->wanted.x;
    if (sdbs_scaling_is_copy(&resize->x) && !resize->mirror) {
        wanted->first += resize->x.source.first;
        return;
    }
    size_t stride = sdbs_strip_stride(wanted->count, chain->channels);
    size_t weights = sdbs_weights_bytes(&resize->x, filter, wanted->count);
    size_t rows = (size_t)sdbs_min(chain->wanted.y.count, SDBS_STRIP_ROWS);
    across *self =
        sdbs_chain_prepend(chain, sizeof *self + weights + 63 + rows * stride, take_across);
    if (!self)
        return;
    self->kernels = chain->kernels;
    self->channels = chain->channels;
    self->weights = sdbs_weights_compute(&resize->x, filter, *wanted, resize->mirror, self + 1);
    sdbs_weights_equalise(&self->weights);
    self->scaled = (sdbs_strip){sdbs_align_rows((uint8_t *)(self + 1) + weights), stride, 0};
    *wanted = self->weights.read;
}

/* An output row's taps may span several strips, so the last `reach` rows are kept in a ring. */
typedef struct down {
    sdbs_row_sink sink;
    const sdbs_kernels *kernels;
    size_t row_bytes;
    sdbs_weights weights;
    int64_t taken, made; /* rows so far */
    sdbs_strip ring, scaled;
    const uint8_t **taps;
} down;

static int64_t end_of_taps(const sdbs_weights *weights, int64_t output) {
    return weights->start[output] + weights->taps[output];
}

static void take_down(sdbs_row_sink *sink, sdbs_strip strip) {
    down *self = (down *)sink;
    const sdbs_weights *weights = &self->weights;
    int64_t first = self->taken;
    self->taken += strip.rows;
    while (self->made < weights->outputs && end_of_taps(weights, self->made) <= self->taken) {
        int count = weights->taps[self->made];
        for (int tap = 0; tap < count; tap++) {
            int64_t row = weights->start[self->made] + tap;
            self->taps[tap] = row >= first ? sdbs_strip_row(strip, row - first)
                                           : sdbs_strip_row(self->ring, row % weights->reach);
        }
        self->taps[count] = self->taps[0];
        self->kernels->down(weights, self->made++, self->taps, self->row_bytes,
                            sdbs_strip_row(self->scaled, self->scaled.rows++));
        if (self->scaled.rows == SDBS_STRIP_ROWS || self->made == weights->outputs) {
            sink->next->take(sink->next, self->scaled);
            self->scaled.rows = 0;
        }
    }
    for (int64_t row = sdbs_max(first, self->taken - weights->reach); row < self->taken; row++)
        memcpy(sdbs_strip_row(self->ring, row % weights->reach), sdbs_strip_row(strip, row - first),
               self->row_bytes);
}

static void prepend_down(sdbs_chain *chain, const sdbs_resize *resize, sdbs_filter filter) {
    sdbs_interval *wanted = &chain->wanted.y;
    if (sdbs_scaling_is_copy(&resize->y)) {
        wanted->first += resize->y.source.first;
        return;
    }
    size_t stride = sdbs_strip_stride(chain->wanted.x.count, chain->channels);
    size_t reach = (size_t)sdbs_scaling_reach(&resize->y, filter);
    size_t taps = (reach + 1) * sizeof(uint8_t *);
    size_t weights = sdbs_weights_bytes(&resize->y, filter, wanted->count);
    size_t rows = reach + (size_t)sdbs_min(wanted->count, SDBS_STRIP_ROWS);
    down *self =
        sdbs_chain_prepend(chain, sizeof *self + taps + weights + 63 + rows * stride, take_down);
    if (!self)
        return;
    uint8_t *memory = (uint8_t *)(self + 1);
    self->kernels = chain->kernels;
    self->row_bytes = (size_t)(chain->wanted.x.count * chain->channels);
    self->taken = self->made = 0;
    self->taps = (const uint8_t **)memory;
    self->weights = sdbs_weights_compute(&resize->y, filter, *wanted, false, memory + taps);
    self->ring = (sdbs_strip){sdbs_align_rows(memory + taps + weights), stride, (int)reach};
    self->scaled = (sdbs_strip){sdbs_strip_row(self->ring, (int64_t)reach), stride, 0};
    *wanted = self->weights.read;
}

/* The order changes the rounding, so it is the one that Pillow 13 chooses: across first, unless the
 * picture loses more than twice as many rows as columns. */
static bool scales_down_first(const sdbs_resize *resize) {
    double rows_lost = resize->y.length - (double)resize->y.scaled;
    return rows_lost > 0 && rows_lost > 2 * (resize->x.length - (double)resize->x.scaled);
}

void sdbs_prepend_resize(sdbs_chain *chain, const sdbs_resize *resize, sdbs_filter filter) {
    if (scales_down_first(resize)) {
        prepend_across(chain, resize, filter);
        prepend_down(chain, resize, filter);
    } else {
        prepend_down(chain, resize, filter);
        prepend_across(chain, resize, filter);
    }
}
