/* The kernels for x86 processors since 2013.
 *
 * vpmaddwd multiplies two 16-bit neighbours by two weights and adds them, so taps go in pairs. It
 * runs once for the weights' high halves and once for their low halves. */
#include "core/image/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#include "core/base/numbers.h"
#include "core/image/channels.h"

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline, target("avx2")))

typedef struct sums {
    __m256i high, low;
} sums;

INLINE sums no_sums(void) {
    return (sums){_mm256_setzero_si256(), _mm256_setzero_si256()};
}

INLINE sums add_taps(sums total, __m256i pixels, __m256i high, __m256i low) {
    return (sums){_mm256_add_epi32(total.high, _mm256_madd_epi16(pixels, high)),
                  _mm256_add_epi32(total.low, _mm256_madd_epi16(pixels, low))};
}

INLINE __m256i joined(sums total) {
    return _mm256_add_epi32(_mm256_slli_epi32(total.high, SDBS_LOW_BITS), total.low);
}

/* 16-bit levels from two vectors of sums. One fractional bit is kept until they are packed, so
 * that one instruction rounds both. */
INLINE __m256i rounded(__m256i first, __m256i second) {
    __m256i doubled = _mm256_packs_epi32(_mm256_srai_epi32(first, SDBS_WEIGHT_BITS - 1),
                                         _mm256_srai_epi32(second, SDBS_WEIGHT_BITS - 1));
    return _mm256_mulhrs_epi16(doubled, _mm256_set1_epi16(1 << 14));
}

INLINE __m256i pair_everywhere(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

INLINE __m256i in_both_halves(__m128i half) {
    return _mm256_broadcastsi128_si256(half);
}

INLINE __m256i load_two_rows(const uint8_t *upper, const uint8_t *lower) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const void *)upper)),
                                   _mm_loadu_si128((const void *)lower), 1);
}

/* Four rows go together, two to a vector, so that each weight is loaded once for all of them. */
typedef struct four_rows {
    __m256i top, bottom;
} four_rows;

/* The rows from `first` on. Past the strip's end its last row is repeated, and so made twice. */
static inline void point_at_rows(sdbs_strip strip, int first, int count, uint8_t *rows[4]) {
    for (int i = 0; i < 4; i++)
        rows[i] = sdbs_strip_row(strip, sdbs_min(first + i, count - 1));
}

/* The sums of one output pixel: R, G, B and nothing for each row. */
INLINE four_rows rgb_pixel(const sdbs_weights *weights, int64_t output, int pairs,
                           uint8_t *const rows[4]) {
    const __m256i pick_pair[] = {
        in_both_halves(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1)),
        in_both_halves(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1)),
    };
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    size_t at = 3 * (size_t)weights->start[output];
    sums top = no_sums(), bottom = no_sums();
    for (int pair = 0; pair < pairs; pair += 2, at += 12) {
        four_rows pixels = {load_two_rows(rows[0] + at, rows[1] + at),
                            load_two_rows(rows[2] + at, rows[3] + at)};
        for (int i = 0; i < 2 && pair + i < pairs; i++, high += 2, low += 2) {
            __m256i highs = pair_everywhere(high), lows = pair_everywhere(low);
            top = add_taps(top, _mm256_shuffle_epi8(pixels.top, pick_pair[i]), highs, lows);
            bottom =
                add_taps(bottom, _mm256_shuffle_epi8(pixels.bottom, pick_pair[i]), highs, lows);
        }
    }
    return (four_rows){joined(top), joined(bottom)};
}

INLINE four_rows two_rgb_pixels(const sdbs_weights *weights, int64_t output, int pairs,
                                uint8_t *const rows[4]) {
    four_rows left = rgb_pixel(weights, output, pairs, rows);
    four_rows right = rgb_pixel(weights, output + 1, pairs, rows);
    return (four_rows){rounded(left.top, right.top), rounded(left.bottom, right.bottom)};
}

INLINE void store_rgb(__m256i left, __m256i right, uint8_t *upper, uint8_t *lower) {
    const __m256i close_gaps =
        in_both_halves(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    __m256i levels = _mm256_shuffle_epi8(_mm256_packus_epi16(left, right), close_gaps);
    _mm_storeu_si128((void *)upper, _mm256_castsi256_si128(levels));
    _mm_storeu_si128((void *)lower, _mm256_extracti128_si256(levels, 1));
}

INLINE void across_rgb(sdbs_weights weights, int pairs, sdbs_strip from, sdbs_strip to) {
    for (int row = 0; row < from.rows; row += 4) {
        uint8_t *source[4], *target[4];
        point_at_rows(from, row, from.rows, source);
        point_at_rows(to, row, from.rows, target);
        for (int64_t i = 0; i < weights.outputs; i += 4) {
            four_rows left = two_rgb_pixels(&weights, i, pairs, source);
            four_rows right = two_rgb_pixels(&weights, i + 2, pairs, source);
            store_rgb(left.top, right.top, target[0] + 3 * i, target[1] + 3 * i);
            store_rgb(left.bottom, right.bottom, target[2] + 3 * i, target[3] + 3 * i);
        }
    }
}

/* One output pixel of two rows, as four partial sums in each half of the vector. */
INLINE __m256i grey_pixel(const sdbs_weights *weights, int64_t output, const uint8_t *upper,
                          const uint8_t *lower) {
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    int32_t start = weights->start[output];
    sums total = no_sums();
    for (int tap = 0; tap < weights->most_taps; tap += 8) {
        __m256i pixels = load_two_rows(upper + start + tap, lower + start + tap);
        total = add_taps(total, _mm256_unpacklo_epi8(pixels, _mm256_setzero_si256()),
                         in_both_halves(_mm_loadu_si128((const void *)(high + tap))),
                         in_both_halves(_mm_loadu_si128((const void *)(low + tap))));
    }
    return joined(total);
}

INLINE void across_grey(sdbs_weights weights, sdbs_strip from, sdbs_strip to) {
    for (int row = 0; row < from.rows; row += 2) {
        int64_t second = sdbs_min(row + 1, from.rows - 1);
        const uint8_t *upper = sdbs_strip_row(from, row), *lower = sdbs_strip_row(from, second);
        uint8_t *to_upper = sdbs_strip_row(to, row), *to_lower = sdbs_strip_row(to, second);
        for (int64_t i = 0; i < weights.outputs; i += 4) {
            __m256i left = _mm256_hadd_epi32(grey_pixel(&weights, i, upper, lower),
                                             grey_pixel(&weights, i + 1, upper, lower));
            __m256i right = _mm256_hadd_epi32(grey_pixel(&weights, i + 2, upper, lower),
                                              grey_pixel(&weights, i + 3, upper, lower));
            __m256i totals = _mm256_hadd_epi32(left, right);
            __m256i wide = rounded(totals, totals);
            __m256i levels = _mm256_packus_epi16(wide, wide);
            _mm_storel_epi64((void *)(to_upper + i), _mm256_castsi256_si128(levels));
            _mm_storel_epi64((void *)(to_lower + i), _mm256_extracti128_si256(levels, 1));
        }
    }
}

/* Here and in `down`, the usual numbers of pairs are constants, so that their loops unroll. */
AVX2 static void across(const sdbs_weights *weights, int channels, sdbs_strip from, sdbs_strip to) {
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
    const __m256i zero = _mm256_setzero_si256();
    for (size_t at = 0; at < bytes; at += 32) {
        sums a = no_sums(), b = a, c = a, d = a;
        for (size_t tap = 0; tap < 2 * pairs; tap += 2) {
            __m256i upper = _mm256_loadu_si256((const void *)(rows[tap] + at));
            __m256i lower = _mm256_loadu_si256((const void *)(rows[tap + 1] + at));
            __m256i left = _mm256_unpacklo_epi8(upper, lower);
            __m256i right = _mm256_unpackhi_epi8(upper, lower);
            __m256i highs = pair_everywhere(high + tap), lows = pair_everywhere(low + tap);
            a = add_taps(a, _mm256_unpacklo_epi8(left, zero), highs, lows);
            b = add_taps(b, _mm256_unpackhi_epi8(left, zero), highs, lows);
            c = add_taps(c, _mm256_unpacklo_epi8(right, zero), highs, lows);
            d = add_taps(d, _mm256_unpackhi_epi8(right, zero), highs, lows);
        }
        __m256i levels =
            _mm256_packus_epi16(rounded(joined(a), joined(b)), rounded(joined(c), joined(d)));
        _mm256_storeu_si256((void *)(to + at), levels);
    }
}

AVX2 static void down(const sdbs_weights *weights, int64_t output, const uint8_t *const *rows,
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

AVX2 static void rgb_to_grey(const uint8_t *from, size_t count, uint8_t *to) {
    sdbs_rgb_to_grey(from, count, to);
}

AVX2 static void grey_to_rgb(const uint8_t *from, size_t count, uint8_t *to) {
    sdbs_grey_to_rgb(from, count, to);
}

AVX2 static void rgb_to_planes(const uint8_t *from, size_t count, uint8_t *red, uint8_t *green,
                               uint8_t *blue) {
    sdbs_rgb_to_planes(from, count, red, green, blue);
}

const sdbs_kernels *sdbs_avx2_kernels(void) {
    static const sdbs_kernels kernels = {
        "avx2", across, down, rgb_to_grey, grey_to_rgb, rgb_to_planes,
    };
    return __builtin_cpu_supports("avx2") ? &kernels : NULL;
}

#else

const sdbs_kernels *sdbs_avx2_kernels(void) {
    return NULL;
}

#endif
