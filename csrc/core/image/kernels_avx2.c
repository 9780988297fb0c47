/* The x86 kernels on vectors of 32 bytes. */
#include "core/image/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) TARGET
#define LANES 2
#define V(operation) _mm256_##operation

typedef __m256i vector;

INLINE vector load(const void *from) {
    return _mm256_loadu_si256(from);
}

INLINE void store(void *to, vector value) {
    _mm256_storeu_si256(to, value);
}

INLINE vector in_every_lane(__m128i lane) {
    return _mm256_broadcastsi128_si256(lane);
}

INLINE vector load_lanes(uint8_t *const *rows, size_t at) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((void *)(rows[0] + at))),
                                   _mm_loadu_si128((void *)(rows[1] + at)), 1);
}

INLINE void store_lanes(uint8_t *const *rows, size_t at, vector value) {
    _mm_storeu_si128((void *)(rows[0] + at), _mm256_castsi256_si128(value));
    _mm_storeu_si128((void *)(rows[1] + at), _mm256_extracti128_si256(value, 1));
}

#include "core/image/kernels_x86.h"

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
