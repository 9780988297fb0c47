/* A keyed permutation of [0, length) that needs no memory.
 *
 * Up to 256 elements it is a Fisher-Yates shuffle, so that all orders are equally likely. Beyond
 * that it is a Feistel network of six rounds on the two digits of
 *
 *     position = high * 2^low_bits + low,    0 <= high < radix = ceil(length / 2^low_bits)
 *
 * Both digits are about sqrt(length), so they fit 32-bit vector lanes, and only one result in
 * sqrt(length) lands past the end and must be enciphered again.
 *
 * Saved loader states rely on this order: it must never change. */
#ifndef SDBS_PLAN_PERMUTE_H
#define SDBS_PLAN_PERMUTE_H

#include <stdint.h>

/* Replaces each of `positions`, which are below `length`, by its image. */
void sdbs_permute(uint64_t key, int64_t length, int64_t *positions, int64_t count);

#endif
