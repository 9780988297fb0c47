/* A stretch of someone else's bytes. */
#ifndef SDBS_FORMATS_BYTES_H
#define SDBS_FORMATS_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct sdbs_bytes {
    const uint8_t *data;
    size_t size;
} sdbs_bytes;

/* Splits off the first `size` bytes, which must be there. */
static inline sdbs_bytes sdbs_bytes_take(sdbs_bytes *span, size_t size) {
    sdbs_bytes taken = {span->data, size};
    span->data += size;
    span->size -= size;
    return taken;
}

static inline bool sdbs_bytes_equal(sdbs_bytes one, sdbs_bytes other) {
    return one.size == other.size && (!one.size || !memcmp(one.data, other.data, one.size));
}

static inline uint8_t sdbs_ascii_lower(uint8_t letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A') : letter;
}

static inline uint32_t sdbs_little_endian_32(const uint8_t *at) {
    return (uint32_t)at[0] | (uint32_t)at[1] << 8U | (uint32_t)at[2] << 16U |
           (uint32_t)at[3] << 24U;
}

static inline uint64_t sdbs_little_endian_64(const uint8_t *at) {
    return sdbs_little_endian_32(at) | (uint64_t)sdbs_little_endian_32(at + 4) << 32U;
}

/* Writes the low `size` bytes of `value`, and returns the place after them. */
static inline uint8_t *sdbs_put_little_endian(uint8_t *at, uint64_t value, size_t size) {
    for (size_t i = 0; i < size; i++)
        at[i] = (uint8_t)(value >> (8 * i));
    return at + size;
}

#endif
