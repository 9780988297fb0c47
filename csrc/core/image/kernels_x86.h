/* The kernels for x86, written once for vectors of any number of 16-byte lanes. The file that
 * includes this defines TARGET, INLINE, LANES, vector, V, and how to load and store.
 *
 * pmaddwd multiplies two 16-bit neighbours by two weights and adds them, so taps go in pairs. It
 * runs once for the weights' high halves and once for their low halves. Across, each lane holds a
 * row of its own. */
#include <string.h>

#include "core/base/numbers.h"
#include "core/image/channels.h"

typedef struct sums {
    vector high, low;
} sums;

INLINE sums no_sums(void) {
    return (sums){V(set1_epi32)(0), V(set1_epi32)(0)};
}

INLINE sums add_taps(sums total, vector pixels, vector high, vector low) {
    return (sums){V(add_epi32)(total.high, V(madd_epi16)(pixels, high)),
                  V(add_epi32)(total.low, V(madd_epi16)(pixels, low))};
}

INLINE vector joined(sums total) {
    return V(add_epi32)(V(slli_epi32)(total.high, SDBS_LOW_BITS), total.low);
}

/* 16-bit levels from two vectors of sums. One fractional bit is kept until they are packed, so
 * that one instruction rounds both. */
INLINE vector rounded(vector first, vector second) {
    vector doubled = V(packs_epi32)(V(srai_epi32)(first, SDBS_WEIGHT_BITS - 1),
                                    V(srai_epi32)(second, SDBS_WEIGHT_BITS - 1));
    return V(mulhrs_epi16)(doubled, V(set1_epi16)(1 << 14));
}

INLINE vector pair_everywhere(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return V(set1_epi32)(pair);
}

/* Two vectors of rows go together, so that each weight is loaded once for both. */
#define GROUP (2 * LANES)

typedef struct group {
    vector top, bottom;
} group;

/* The rows from `first` on. Past the strip's end its last row is repeated, and so made twice. */
static inline void point_at_rows(sdbs_strip strip, int first, int count, uint8_t *rows[GROUP]) {
    for (int i = 0; i < GROUP; i++)
        rows[i] = sdbs_strip_row(strip, sdbs_min(first + i, count - 1));
}

/* The sums of one output pixel: R, G, B and nothing for each row. */
INLINE group rgb_pixel(const sdbs_weights *weights, int64_t output, int pairs,
                       uint8_t *const rows[GROUP]) {
    const vector pick_pair[] = {
        in_every_lane(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1)),
        in_every_lane(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1)),
    };
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    size_t at = 3 * (size_t)weights->start[output];
    sums top = no_sums(), bottom = no_sums();
    for (int pair = 0; pair < pairs; pair += 2, at += 12) {
        group pixels = {load_lanes(rows, at), load_lanes(rows + LANES, at)};
        for (int i = 0; i < 2 && pair + i < pairs; i++, high += 2, low += 2) {
            vector highs = pair_everywhere(high), lows = pair_everywhere(low);
            top = add_taps(top, V(shuffle_epi8)(pixels.top, pick_pair[i]), highs, lows);
            bottom = add_taps(bottom, V(shuffle_epi8)(pixels.bottom, pick_pair[i]), highs, lows);
        }
    }
    return (group){joined(top), joined(bottom)};
}

INLINE group two_rgb_pixels(const sdbs_weights *weights, int64_t output, int pairs,
                            uint8_t *const rows[GROUP]) {
    group left = rgb_pixel(weights, output, pairs, rows);
    group right = rgb_pixel(weights, output + 1, pairs, rows);
    return (group){rounded(left.top, right.top), rounded(left.bottom, right.bottom)};
}

INLINE void store_rgb(vector left, vector right, uint8_t *const *rows, int64_t output) {
    const vector close_gaps =
        in_every_lane(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    store_lanes(rows, 3 * (size_t)output,
                V(shuffle_epi8)(V(packus_epi16)(left, right), close_gaps));
}

INLINE void across_rgb(sdbs_weights weights, int pairs, sdbs_strip from, sdbs_strip to) {
    for (int row = 0; row < from.rows; row += GROUP) {
        uint8_t *source[GROUP], *target[GROUP];
        point_at_rows(from, row, from.rows, source);
        point_at_rows(to, row, from.rows, target);
        for (int64_t i = 0; i < weights.outputs; i += 4) {
            group left = two_rgb_pixels(&weights, i, pairs, source);
            group right = two_rgb_pixels(&weights, i + 2, pairs, source);
            store_rgb(left.top, right.top, target, i);
            store_rgb(left.bottom, right.bottom, target + LANES, i);
        }
    }
}

/* One output pixel, as four partial sums in each lane. */
INLINE vector grey_pixel(const sdbs_weights *weights, int64_t output, uint8_t *const *rows) {
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    int32_t start = weights->start[output];
    sums total = no_sums();
    for (int tap = 0; tap < weights->most_taps; tap += 8) {
        vector pixels = load_lanes(rows, (size_t)start + (size_t)tap);
        total = add_taps(total, V(unpacklo_epi8)(pixels, V(set1_epi32)(0)),
                         in_every_lane(_mm_loadu_si128((const void *)(high + tap))),
                         in_every_lane(_mm_loadu_si128((const void *)(low + tap))));
    }
    return joined(total);
}

INLINE void across_grey(sdbs_weights weights, sdbs_strip from, sdbs_strip to) {
    for (int row = 0; row < from.rows; row += LANES) {
        uint8_t *source[GROUP], *target[GROUP];
        point_at_rows(from, row, from.rows, source);
        point_at_rows(to, row, from.rows, target);
        for (int64_t i = 0; i < weights.outputs; i += 4) {
            vector left =
                V(hadd_epi32)(grey_pixel(&weights, i, source), grey_pixel(&weights, i + 1, source));
            vector right = V(hadd_epi32)(grey_pixel(&weights, i + 2, source),
                                         grey_pixel(&weights, i + 3, source));
            vector totals = V(hadd_epi32)(left, right);
            vector wide = rounded(totals, totals);
            store_lanes(target, (size_t)i, V(packus_epi16)(wide, wide));
        }
    }
}

/* Here and in `down`, the usual numbers of pairs are constants, so that their loops unroll. */
TARGET static void across(const sdbs_weights *weights, int channels, sdbs_strip from,
                          sdbs_strip to) {
    int pairs = (weights->most_taps + 1) / 2;
    if (channels == 1)
        across_grey(*weights, from, to);
    else if (pairs == 1)
        across_rgb(*weights, 1, from, to);
    else if (pairs == 2)
        across_rgb(*weights, 2, from, to);
    else if (pairs == 3)
        across_rgb(*weights, 3, from, to);
    else if (pairs == 4)
        across_rgb(*weights, 4, from, to);
    else
        across_rgb(*weights, pairs, from, to);
}

INLINE void down_pairs(const int16_t *restrict high, const int16_t *restrict low, size_t pairs,
                       const uint8_t *const *restrict rows, size_t bytes, uint8_t *restrict to) {
    const vector zero = V(set1_epi32)(0);
    for (size_t at = 0; at < bytes; at += sizeof(vector)) {
        sums a = no_sums(), b = a, c = a, d = a;
        for (size_t tap = 0; tap < 2 * pairs; tap += 2) {
            vector upper = load(rows[tap] + at);
            vector lower = load(rows[tap + 1] + at);
            vector left = V(unpacklo_epi8)(upper, lower);
            vector right = V(unpackhi_epi8)(upper, lower);
            vector highs = pair_everywhere(high + tap), lows = pair_everywhere(low + tap);
            a = add_taps(a, V(unpacklo_epi8)(left, zero), highs, lows);
            b = add_taps(b, V(unpackhi_epi8)(left, zero), highs, lows);
            c = add_taps(c, V(unpacklo_epi8)(right, zero), highs, lows);
            d = add_taps(d, V(unpackhi_epi8)(right, zero), highs, lows);
        }
        vector levels =
            V(packus_epi16)(rounded(joined(a), joined(b)), rounded(joined(c), joined(d)));
        store(to + at, levels);
    }
}

TARGET static void down(const sdbs_weights *weights, int64_t output, const uint8_t *const *rows,
                        size_t bytes, uint8_t *to) {
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    size_t pairs = ((size_t)weights->taps[output] + 1) / 2;
    if (pairs == 1)
        down_pairs(high, low, 1, rows, bytes, to);
    else if (pairs == 2)
        down_pairs(high, low, 2, rows, bytes, to);
    else
        down_pairs(high, low, pairs, rows, bytes, to);
}

TARGET static void rgb_to_grey(const uint8_t *from, size_t count, uint8_t *to) {
    sdbs_rgb_to_grey(from, count, to);
}

TARGET static void grey_to_rgb(const uint8_t *from, size_t count, uint8_t *to) {
    sdbs_grey_to_rgb(from, count, to);
}

TARGET static void rgb_to_planes(const uint8_t *from, size_t count, uint8_t *red, uint8_t *green,
                                 uint8_t *blue) {
    sdbs_rgb_to_planes(from, count, red, green, blue);
}
