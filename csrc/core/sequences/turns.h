/* Whose turn it is at each position of a mix, found from the position alone.
 *
 * The inputs are halved again and again, into a tree. Of the first n positions that reach a fork,
 * round(n * share) go left, where `share` is the left half's part of the weight. So with weights
 * 7 and 3, the first 128 positions hold 90 and 38 turns, and the first 256 hold 179 and 77.
 *
 * That gives how many turns each input has in a block of 128 positions. Their order within the
 * block is shuffled, since a plain period would give each of two ranks a single input.
 *
 * Saved loader states rely on this order: it must never change. */
#ifndef SDBS_SEQUENCES_TURNS_H
#define SDBS_SEQUENCES_TURNS_H

#include <stdint.h>

#include "core/base/error.h"

#define SDBS_TURNS_BLOCK 128
/* No mix is longer, and this stands for "never". It is a whole number of blocks. */
#define SDBS_TURNS_END (INT64_MAX - SDBS_TURNS_BLOCK + 1)

typedef struct sdbs_turns {
    uint64_t key;
    int count;        /* of inputs that have a weight */
    int *inputs;      /* their numbers among all inputs */
    uint64_t *shares; /* [i] is that of the fork whose right half begins at i, in 2^64ths */
} sdbs_turns;

typedef struct sdbs_turn_block {
    int64_t number;
    int inputs[SDBS_TURNS_BLOCK];
    int64_t turns[SDBS_TURNS_BLOCK]; /* how many turns that input has had before */
} sdbs_turn_block;

/* Free it even if this fails. */
sdbs_code sdbs_turns_init(sdbs_turns *turns, const int64_t *weights, int count, uint64_t seed,
                          sdbs_error *error);
void sdbs_turns_free(sdbs_turns *turns);

void sdbs_turns_fill(const sdbs_turns *turns, int64_t number, sdbs_turn_block *block);

/* Makes `block` hold `position`, and returns its place there. Start with a `number` of -1. */
static inline int sdbs_turns_seek(const sdbs_turns *turns, int64_t position,
                                  sdbs_turn_block *block) {
    if (block->number != position / SDBS_TURNS_BLOCK)
        sdbs_turns_fill(turns, position / SDBS_TURNS_BLOCK, block);
    return (int)(position % SDBS_TURNS_BLOCK);
}

/* How many of the positions before `position` are turns of `input`. */
int64_t sdbs_turns_before(const sdbs_turns *turns, int input, int64_t position);

/* The position at which `input` has had `turn` turns and has another, or SDBS_TURNS_END. */
int64_t sdbs_turns_find(const sdbs_turns *turns, int input, int64_t turn);

#endif
