/* The kernels in plain C. They define the result that the vector ones must match. */
#include "core/image/kernels.h"

#include "core/base/numbers.h"
#include "core/image/channels.h"

#define HALF (1 << (SDBS_WEIGHT_BITS - 1))

static uint8_t level_of(int32_t sum) {
    return (uint8_t)sdbs_max(sdbs_min(sum >> SDBS_WEIGHT_BITS, 255), 0);
}

static inline void across_row(const sdbs_weights *weights, int channels, const uint8_t *from,
                              uint8_t *restrict to) {
    for (int64_t i = 0; i < weights->outputs; i++) {
        const uint8_t *source = from + (ptrdiff_t)weights->start[i] * channels;
        int32_t sums[] = {HALF, HALF, HALF};
        for (int tap = 0; tap < weights->most_taps; tap++) {
            int32_t weight = sdbs_weight(weights, i, tap);
            for (int channel = 0; channel < channels; channel++)
                sums[channel] += weight * *source++;
        }
        for (int channel = 0; channel < channels; channel++)
            *to++ = level_of(sums[channel]);
    }
}

static void across(const sdbs_weights *weights, int channels, sdbs_strip from, sdbs_strip to) {
    for (int row = 0; row < from.rows; row++) {
        if (channels == 3)
            across_row(weights, 3, sdbs_strip_row(from, row), sdbs_strip_row(to, row));
        else
            across_row(weights, 1, sdbs_strip_row(from, row), sdbs_strip_row(to, row));
    }
}

static void down(const sdbs_weights *weights, int64_t output, const uint8_t *const *rows,
                 size_t bytes, uint8_t *to) {
    for (size_t at = 0; at < bytes; at += SDBS_ROW_SLACK) {
        int32_t sums[SDBS_ROW_SLACK] = {0};
        for (int tap = 0; tap < weights->taps[output]; tap++) {
            int32_t weight = sdbs_weight(weights, output, tap);
            for (size_t i = 0; i < SDBS_ROW_SLACK; i++)
                sums[i] += weight * rows[tap][at + i];
        }
        for (size_t i = 0; i < SDBS_ROW_SLACK; i++)
            to[at + i] = level_of(sums[i] + HALF);
    }
}

const sdbs_kernels sdbs_portable_kernels = {
    "portable", across, down, sdbs_rgb_to_grey, sdbs_grey_to_rgb, sdbs_rgb_to_planes,
};

const sdbs_kernels *sdbs_fastest_kernels(void) {
    const sdbs_kernels *best_first[] = {sdbs_avx2_kernels(), sdbs_avx_kernels(),
                                        sdbs_neon_kernels()};
    for (size_t i = 0; i < sizeof best_first / sizeof *best_first; i++) {
        if (best_first[i])
            return best_first[i];
    }
    return &sdbs_portable_kernels;
}

const sdbs_kernels *sdbs_kernels_beside_decoder(void) {
#ifdef __x86_64__
    /* Xeons from Skylake to Cooper Lake lower their clock for a while after wide multiplications.
     * That costs the decoder more than the wide vectors save. */
    if (__builtin_cpu_supports("avx512f") && !__builtin_cpu_supports("avx512vbmi"))
        return sdbs_avx_kernels();
#endif
    return sdbs_fastest_kernels();
}
