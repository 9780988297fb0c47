#include "core/image/weights.h"

#include <math.h>
#include <string.h>

#include "core/base/numbers.h"

/* A fused multiply and add rounds differently, and only some processors have it. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

static double filter_at(sdbs_filter filter, double x) {
    x = fabs(x);
    if (filter == SDBS_BILINEAR)
        return x < 1 ? 1 - x : 0;
    /* Keys's cubic, with a = -1/2. */
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* Source pixels for each scaled one. */
static double step_of(const sdbs_scaling *scaling) {
    return scaling->length / (double)scaling->scaled;
}

/* Shrinking widens the filter, so that every source pixel counts. That is the antialiasing. */
static double widening_of(const sdbs_scaling *scaling) {
    return step_of(scaling) > 1 ? step_of(scaling) : 1;
}

static double radius_of(const sdbs_scaling *scaling, sdbs_filter filter) {
    return (filter == SDBS_BICUBIC ? 2 : 1) * widening_of(scaling);
}

int sdbs_scaling_reach(const sdbs_scaling *scaling, sdbs_filter filter) {
    return (int)sdbs_min((int64_t)(2 * radius_of(scaling, filter)) + 2, scaling->source.count);
}

static size_t round_up(int64_t value, size_t multiple) {
    return ((size_t)value + multiple - 1) / multiple * multiple;
}

bool sdbs_scaling_is_copy(const sdbs_scaling *scaling) {
    return scaling->offset == 0 && scaling->length == (double)scaling->scaled;
}

size_t sdbs_weights_bytes(const sdbs_scaling *scaling, sdbs_filter filter, int64_t outputs) {
    size_t stride = round_up(sdbs_scaling_reach(scaling, filter), 8);
    return stride * sizeof(double) +
           round_up(outputs, 4) * (2 * sizeof(int32_t) + 2 * stride * sizeof(int16_t));
}

sdbs_weights sdbs_weights_compute(const sdbs_scaling *scaling, sdbs_filter filter,
                                  sdbs_interval wanted, bool reversed, void *memory) {
    memset(memory, 0, sdbs_weights_bytes(scaling, filter, wanted.count));
    sdbs_weights weights = {.outputs = wanted.count, .reach = sdbs_scaling_reach(scaling, filter)};
    size_t padded = round_up(wanted.count, 4);
    weights.stride = round_up(weights.reach, 8);
    double *exact = memory;
    weights.start = (int32_t *)(exact + weights.stride);
    weights.taps = weights.start + padded;
    weights.high = (int16_t *)(weights.taps + padded);
    weights.low = weights.high + padded * weights.stride;

    double step = step_of(scaling), radius = radius_of(scaling, filter);
    double narrowing = 1 / widening_of(scaling);
    int64_t lowest = INT64_MAX, highest = 0;
    for (int64_t i = 0; i < wanted.count; i++) {
        int64_t pixel = wanted.first + (reversed ? wanted.count - 1 - i : i);
        double centre = scaling->offset + ((double)pixel + 0.5) * step;
        int64_t start = sdbs_max((int64_t)(centre - radius + 0.5), 0);
        int64_t end = sdbs_min((int64_t)(centre + radius + 0.5), scaling->source.count);
        double sum = 0;
        for (int64_t x = start; x < end; x++)
            sum += exact[x - start] = filter_at(filter, ((double)x - centre + 0.5) * narrowing);

        /* Taps of weight 0 at either end would only cost time. */
        const double *kept = exact;
        for (; end - start > 1 && kept[0] == 0; start++)
            kept++;
        while (end - start > 1 && kept[end - start - 1] == 0)
            end--;

        size_t at = (size_t)i * weights.stride;
        for (int64_t tap = 0; tap < end - start; tap++, at++) {
            double share = kept[tap] / sum * (1 << SDBS_WEIGHT_BITS);
            int32_t weight = (int32_t)(share + copysign(0.5, share));
            weights.high[at] = (int16_t)(weight >> SDBS_LOW_BITS);
            weights.low[at] = (int16_t)(weight & ((1 << SDBS_LOW_BITS) - 1));
        }
        weights.start[i] = (int32_t)start;
        weights.taps[i] = (int32_t)(end - start);
        weights.most_taps = (int)sdbs_max(weights.most_taps, end - start);
        lowest = sdbs_min(lowest, start);
        highest = sdbs_max(highest, end);
    }

    weights.read = (sdbs_interval){scaling->source.first + lowest, highest - lowest};
    for (int64_t i = 0; i < wanted.count; i++)
        weights.start[i] -= (int32_t)lowest;
    return weights;
}

void sdbs_weights_equalise(sdbs_weights *weights) {
    for (int64_t i = 0; i < weights->outputs; i++) {
        size_t shift =
            (size_t)sdbs_max(weights->start[i] + weights->most_taps - weights->read.count, 0);
        int16_t *halves[] = {weights->high, weights->low};
        for (int half = 0; shift && half < 2; half++) {
            int16_t *own = halves[half] + (size_t)i * weights->stride;
            memmove(own + shift, own, (size_t)weights->taps[i] * sizeof *own);
            memset(own, 0, shift * sizeof *own);
        }
        weights->start[i] -= (int32_t)shift;
        weights->taps[i] = weights->most_taps;
    }
}
