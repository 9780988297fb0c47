/* The x86 kernels on vectors of 16 bytes. */
#include "core/image/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx")))
#define INLINE static inline __attribute__((always_inline)) TARGET
#define LANES 1
#define V(operation) _mm_##operation

typedef __m128i vector;

INLINE vector load(const void *from) {
    return _mm_loadu_si128(from);
}

INLINE void store(void *to, vector value) {
    _mm_storeu_si128(to, value);
}

INLINE vector in_every_lane(__m128i lane) {
    return lane;
}

INLINE vector load_lanes(uint8_t *const *rows, size_t at) {
    return load(rows[0] + at);
}

INLINE void store_lanes(uint8_t *const *rows, size_t at, vector value) {
    store(rows[0] + at, value);
}

#include "core/image/kernels_x86.h"

const sdbs_kernels *sdbs_avx_kernels(void) {
    static const sdbs_kernels kernels = {
        "avx", across, down, rgb_to_grey, grey_to_rgb, rgb_to_planes,
    };
    return __builtin_cpu_supports("avx") ? &kernels : NULL;
}

#else

const sdbs_kernels *sdbs_avx_kernels(void) {
    return NULL;
}

#endif
