/* Shares the rows of one batch among threads that have nothing better to do.
 *
 * The thread that owns the batch works through it piece by piece, and helpers take pieces too. At
 * the end it waits only for pieces that are under way, so this cannot deadlock. */
#ifndef SDBS_RUN_SPREAD_H
#define SDBS_RUN_SPREAD_H

#include "core/run/context.h"
#include "core/run/pace.h"

typedef struct sdbs_spread sdbs_spread;

typedef struct sdbs_shared_work {
    /* Does the rows from `*first` to `end` - 1, and leaves `*first` at the first that is not done.
     */
    sdbs_code (*run)(sdbs_context *context, void *work, int64_t *first, int64_t end);
    void *work;
    int64_t count;
    sdbs_row_cost *cost;
    int width; /* the most threads that can usefully work on it */
    bool calls_host;
    bool pays_per_call;
} sdbs_shared_work;

/* The cost to share a stage's rows by, or NULL if this thread should not share them. */
sdbs_row_cost *sdbs_spread_cost(const sdbs_context *context, const sdbs_stage *stage);

/* Does all the rows, or fails as the earliest one did. Those before `*done` are done, and some
 * later ones may be. */
sdbs_code sdbs_share(sdbs_context *context, const sdbs_shared_work *shared, int64_t *done);

/* Under the pool's lock. The oldest batch that could use a helper, or NULL. With `only_long`, it
 * must have much work left. */
sdbs_spread *sdbs_spread_choose(const struct sdbs_pass *pass, bool only_long);
/* Under the pool's lock, which it drops meanwhile. */
void sdbs_spread_help(sdbs_spread *spread);

#endif
