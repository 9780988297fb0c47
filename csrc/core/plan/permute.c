#include "core/plan/permute.h"

#include "core/base/numbers.h"

#define LONGEST_TABLE 256
#define ROUNDS 6

typedef struct network {
    uint32_t keys[ROUNDS];
    uint32_t low_bits;
    uint32_t low_mask;
    uint32_t radix; /* at most 2^31, so that two digits add without overflow */
} network;

static void permute_short(uint64_t key, int length, int64_t *positions, int64_t count) {
    uint8_t order[LONGEST_TABLE] = {0};
    for (int i = 1; i < length; i++) {
        uint64_t other = sdbs_below(sdbs_hash(key, (uint64_t)i), (uint64_t)i + 1);
        order[i] = order[other];
        order[other] = (uint8_t)i;
    }
    for (int64_t i = 0; i < count; i++)
        positions[i] = order[positions[i]];
}

/* The high bits of the result are the well mixed ones. */
static inline uint32_t scramble(uint32_t digit, uint32_t key) {
    uint32_t x = (digit ^ key) * 0x9e3779b1U;
    return (x ^ (x >> 15)) * 0x85ebca6bU;
}

static inline __attribute__((always_inline)) void encipher(network net, int64_t *positions,
                                                           int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t low = (uint32_t)positions[i] & net.low_mask;
        uint32_t high = (uint32_t)((uint64_t)positions[i] >> net.low_bits);
        for (int round = 0; round < ROUNDS; round += 2) {
            high += (uint32_t)(((uint64_t)scramble(low, net.keys[round]) * net.radix) >> 32);
            high = high < high - net.radix ? high : high - net.radix;
            low += scramble(high, net.keys[round + 1]) >> (32 - net.low_bits);
            low &= net.low_mask;
        }
        positions[i] = (int64_t)((uint64_t)high << net.low_bits | low);
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void encipher_avx2(network net, int64_t *positions,
                                                          int64_t count) {
    encipher(net, positions, count);
}
#endif

static void encipher_all(network net, int64_t *positions, int64_t count) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        encipher_avx2(net, positions, count);
        return;
    }
#endif
    encipher(net, positions, count);
}

void sdbs_permute(uint64_t key, int64_t length, int64_t *positions, int64_t count) {
    if (length <= LONGEST_TABLE) {
        permute_short(key, (int)length, positions, count);
        return;
    }
    network net = {.low_bits = (65U - (uint32_t)__builtin_clzll((uint64_t)length - 1)) / 2};
    net.low_mask = UINT32_MAX >> (32 - net.low_bits);
    net.radix = (uint32_t)(((length - 1) >> net.low_bits) + 1);
    for (int round = 0; round < ROUNDS; round++)
        net.keys[round] = (uint32_t)sdbs_hash(key, (uint64_t)round);
    encipher_all(net, positions, count);
    for (int64_t i = 0; i < count; i++) {
        while (positions[i] >= length)
            encipher(net, &positions[i], 1);
    }
}
