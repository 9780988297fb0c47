/* cache: finds its hits in a store, and evaluates and stores its misses. With no input it is
 * from_cache, and a miss is damage. cache/rows.h has how a stored row travels. */
#ifndef SDBS_OPS_CACHE_H
#define SDBS_OPS_CACHE_H

#include "core/cache/rows.h"
#include "core/plan/plan.h"

typedef struct sdbs_cache sdbs_cache;

/* Records, one after another. Starts zeroed; the caller frees `bytes`. */
typedef struct sdbs_records {
    char *bytes;
    int64_t size;
    int64_t count;
    bool stale; /* what the fingerprint covers has been edited, so they must not be stored */
} sdbs_records;

/* What the stage asks of the host. All are called inside it. `filling` is the stage's parameter. */
typedef struct sdbs_cache_functions {
    /* Before rows are computed. */
    sdbs_code (*begin)(void *filling, sdbs_error *error);
    /* On failure `out` has the rows before the one that failed. */
    sdbs_code (*encode)(const sdbs_stage *stage, sdbs_cache *cache, void *filling, sdbs_row *rows,
                        const int64_t *positions, int64_t count, sdbs_records *out,
                        sdbs_error *error);
    /* Whether a row that was just computed could be computed again from the same data. */
    sdbs_code (*may_repeat)(void *filling, bool *may, sdbs_error *error);
    /* Passes sdbs_store_news on to the user. */
    sdbs_code (*tell)(void *filling, unsigned news, sdbs_error *error);
    /* After a pass or a lookup, once the stage's functions have stopped running. */
    sdbs_code (*settle)(void *filling, sdbs_error *error);
} sdbs_cache_functions;

struct sdbs_cache {
    sdbs_store *store;
    const sdbs_cache_functions *functions;
    sdbs_stored_rows rows;
    atomic_bool probed; /* a row has been computed twice, here or by whoever stored the first */
    atomic_int_least64_t hits, misses;
};

/* Inside the host. Tells the plan's caches that its functions have stopped running. */
sdbs_code sdbs_caches_settle(const sdbs_plan *plan, sdbs_error *error);

#endif
