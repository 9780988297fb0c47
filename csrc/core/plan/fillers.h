/* A filler is a row that was put in to keep a count: a shard's padding, or the stand-in for an
 * element that failed. Its origin says so, and travels with it through stages and processes.
 *
 * The mark takes 48 bits, so that one hashed origin in 3e14 has it by chance. The other 16 keep
 * fillers from all getting the same draws. */
#ifndef SDBS_PLAN_FILLERS_H
#define SDBS_PLAN_FILLERS_H

#include "core/base/numbers.h"
#include "core/rows/block.h"

#define SDBS_FILLER_MARK UINT64_C(0xf111e2f111e20000)
#define SDBS_FILLER_FREE_BITS UINT64_C(0xffff)

static inline void sdbs_mark_filler(sdbs_row *row) {
    row->origin = SDBS_FILLER_MARK | (sdbs_mix(row->origin) & SDBS_FILLER_FREE_BITS);
}

static inline bool sdbs_is_filler(const sdbs_row *row) {
    return (row->origin & ~SDBS_FILLER_FREE_BITS) == SDBS_FILLER_MARK;
}

#endif
