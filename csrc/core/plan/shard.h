/* The arithmetic of a shard.
 *
 * The input is cut into groups of `unit` rows: single rows, unless the shard was moved above a
 * batch. From group `offset` on, they are dealt in rounds of `count`, and this shard gets number
 * `index` of each round. */
#ifndef SDBS_PLAN_SHARD_H
#define SDBS_PLAN_SHARD_H

#include <stdbool.h>
#include <stdint.h>

/* What becomes of a last round that is not complete. */
typedef enum sdbs_remainder { SDBS_KEEP, SDBS_DROP, SDBS_PAD } sdbs_remainder;

typedef struct sdbs_shard {
    int64_t count;
    int64_t index;
    int64_t offset;
    int64_t unit;
    /* A last group of fewer rows is no group: the batches below would drop it. */
    int64_t least;
    sdbs_remainder remainder;
} sdbs_shard;

/* How many groups there are in so many rows. */
int64_t sdbs_shard_groups(const sdbs_shard *shard, int64_t rows);

/* How many of the `groups` this shard yields, padding included. */
int64_t sdbs_shard_rounds(const sdbs_shard *shard, int64_t groups);

/* The group that this shard yields in `round`. Padding wraps to the start. */
int64_t sdbs_shard_group(const sdbs_shard *shard, int64_t groups, int64_t round);

int64_t sdbs_shard_length(const sdbs_shard *shard, int64_t rows);

/* The round in which input row `position` is dealt to this shard, or -1. */
int64_t sdbs_shard_round_of(const sdbs_shard *shard, int64_t position);

/* Whether input row `position` might turn out to be this shard's padding. */
bool sdbs_shard_may_pad_with(const sdbs_shard *shard, int64_t position);

#endif
