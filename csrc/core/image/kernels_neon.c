/* The kernels for 64-bit Arm. Each tap is multiplied once by its weight's high half, and once by
 * its low half. */
#include "core/image/kernels.h"

#if defined(__aarch64__) && defined(__AARCH64EL__)

#include <arm_neon.h>

#include "core/image/channels.h"

typedef struct sums {
    int32x4_t high, low;
} sums;

static inline sums no_sums(void) {
    return (sums){vdupq_n_s32(0), vdupq_n_s32(0)};
}

static inline sums add_taps(sums total, int16x4_t pixels, int16x4_t high, int16x4_t low) {
    return (sums){vmlal_s16(total.high, pixels, high), vmlal_s16(total.low, pixels, low)};
}

static inline int32x4_t joined(sums total) {
    uint32x4_t high = vshlq_n_u32(vreinterpretq_u32_s32(total.high), SDBS_LOW_BITS);
    return vreinterpretq_s32_u32(vaddq_u32(high, vreinterpretq_u32_s32(total.low)));
}

/* Eight levels. The first shift drops only bits that cannot change the rounding. */
static inline uint8x8_t rounded(int32x4_t first, int32x4_t second) {
    int16x8_t both = vcombine_s16(vshrn_n_s32(first, 16), vshrn_n_s32(second, 16));
    return vqrshrun_n_s16(both, SDBS_WEIGHT_BITS - 16);
}

static inline int16x8_t widened(uint8x8_t bytes) {
    return vreinterpretq_s16_u16(vmovl_u8(bytes));
}

/* R, G, B and a value to ignore. */
static inline int32x4_t rgb_pixel(const sdbs_weights *weights, int64_t output, const uint8_t *row) {
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    const uint8_t *source = row + 3 * (size_t)weights->start[output];
    sums total = no_sums();
    for (int tap = 0; tap < weights->most_taps; tap += 2, source += 6) {
        int16x8_t pair = widened(vld1_u8(source));
        total = add_taps(total, vget_low_s16(pair), vdup_n_s16(high[tap]), vdup_n_s16(low[tap]));
        total = add_taps(total, vget_low_s16(vextq_s16(pair, pair, 3)), vdup_n_s16(high[tap + 1]),
                         vdup_n_s16(low[tap + 1]));
    }
    return joined(total);
}

/* Four partial sums. */
static inline int32x4_t grey_pixel(const sdbs_weights *weights, int64_t output,
                                   const uint8_t *row) {
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    const uint8_t *source = row + weights->start[output];
    sums total = no_sums();
    for (int tap = 0; tap < weights->most_taps; tap += 4)
        total = add_taps(total, vget_low_s16(widened(vld1_u8(source + tap))), vld1_s16(high + tap),
                         vld1_s16(low + tap));
    return joined(total);
}

static void across(const sdbs_weights *shared, int channels, sdbs_strip from, sdbs_strip to) {
    const sdbs_weights weights = *shared; /* a copy, which the stores below cannot change */
    const uint8x8_t close_gaps = {0, 1, 2, 4, 5, 6, 7, 7};
    for (int row = 0; row < from.rows; row++) {
        const uint8_t *source = sdbs_strip_row(from, row);
        uint8_t *target = sdbs_strip_row(to, row);
        for (int64_t i = 0; channels == 3 && i < weights.outputs; i += 2) {
            uint8x8_t levels =
                rounded(rgb_pixel(&weights, i, source), rgb_pixel(&weights, i + 1, source));
            vst1_u8(target + 3 * i, vtbl1_u8(levels, close_gaps));
        }
        for (int64_t i = 0; channels == 1 && i < weights.outputs; i += 4) {
            int32x4_t left =
                vpaddq_s32(grey_pixel(&weights, i, source), grey_pixel(&weights, i + 1, source));
            int32x4_t right = vpaddq_s32(grey_pixel(&weights, i + 2, source),
                                         grey_pixel(&weights, i + 3, source));
            int32x4_t totals = vpaddq_s32(left, right);
            vst1_u8(target + i, rounded(totals, totals));
        }
    }
}

static void down(const sdbs_weights *weights, int64_t output, const uint8_t *const *rows,
                 size_t bytes, uint8_t *to) {
    const int16_t *high = weights->high + (size_t)output * weights->stride;
    const int16_t *low = weights->low + (size_t)output * weights->stride;
    int taps = weights->taps[output];
    for (size_t at = 0; at < bytes; at += 16) {
        sums a = no_sums(), b = a, c = a, d = a;
        for (int tap = 0; tap < taps; tap++) {
            uint8x16_t pixels = vld1q_u8(rows[tap] + at);
            int16x8_t left = widened(vget_low_u8(pixels)), right = widened(vget_high_u8(pixels));
            int16x4_t highs = vdup_n_s16(high[tap]), lows = vdup_n_s16(low[tap]);
            a = add_taps(a, vget_low_s16(left), highs, lows);
            b = add_taps(b, vget_high_s16(left), highs, lows);
            c = add_taps(c, vget_low_s16(right), highs, lows);
            d = add_taps(d, vget_high_s16(right), highs, lows);
        }
        vst1q_u8(to + at,
                 vcombine_u8(rounded(joined(a), joined(b)), rounded(joined(c), joined(d))));
    }
}

const sdbs_kernels *sdbs_neon_kernels(void) {
    static const sdbs_kernels kernels = {
        "neon", across, down, sdbs_rgb_to_grey, sdbs_grey_to_rgb, sdbs_rgb_to_planes,
    };
    return &kernels;
}

#else

const sdbs_kernels *sdbs_neon_kernels(void) {
    return NULL;
}

#endif
