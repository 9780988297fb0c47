/* Where random keys and origins come from. Saved states rely on these: they must never change.
 *
 * An epoch key is the epoch together with the repetition of each `repeat` downstream. */
#ifndef SDBS_PLAN_KEYS_H
#define SDBS_PLAN_KEYS_H

#include "core/base/numbers.h"
#include "core/plan/plan.h"

static inline uint64_t sdbs_epoch_key(int64_t epoch) {
    return sdbs_mix((uint64_t)epoch);
}

/* An epoch key or an origin as it is in a later part of a stage's output: a repetition, or an input
 * of a concatenation. Part 0 keeps it, so that repeat(1) changes nothing. */
static inline uint64_t sdbs_in_part(const sdbs_stage *stage, int64_t part, uint64_t value) {
    return part ? sdbs_hash(sdbs_hash(stage->salt, (uint64_t)part), value) : value;
}

static inline void sdbs_mark_part(const sdbs_stage *stage, int64_t part, sdbs_block *block,
                                  int64_t first) {
    for (int64_t i = first; part && i < block->count; i++)
        block->rows[i].origin = sdbs_in_part(stage, part, block->rows[i].origin);
}

/* Gives origins to rows of the iterator that an element was expanded into, from row `number` on. */
static inline void sdbs_mark_expanded(const sdbs_stage *stage, uint64_t origin, int64_t number,
                                      sdbs_block rows) {
    uint64_t key = sdbs_in_part(stage, 1, origin);
    for (int64_t i = 0; i < rows.count; i++)
        rows.rows[i].origin = sdbs_hash(key, (uint64_t)(number + i));
}

static inline uint64_t sdbs_order_key(const sdbs_stage *stage, uint64_t epoch_key) {
    return sdbs_hash(stage->key,
                     stage->traits.randomness == SDBS_RANDOM_EACH_EPOCH ? epoch_key : 0);
}

static inline uint64_t sdbs_draw_key(const sdbs_stage *stage, uint64_t epoch_key, uint64_t origin) {
    return sdbs_hash(sdbs_hash(stage->key, epoch_key), origin);
}

#endif
