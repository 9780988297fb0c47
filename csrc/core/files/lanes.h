/* The order of shuffle(chunks=): a permutation that keeps few chunks in use at a time.
 *
 * The chunks are permuted, and so are the rows within each. That order is cut into lanes, of which
 * the first `rows % lanes` are one row longer, and the lanes take turns. With the chunks A, B and C
 * and two lanes:
 *
 *     permuted    c1 c0 a2 a0 | a1 b1 b0
 *     delivered   c1 a1 c0 b1 a2 b0 a0
 *
 * Saved loader states rely on this order: it must never change. */
#ifndef SDBS_FILES_LANES_H
#define SDBS_FILES_LANES_H

#include "core/files/pool.h"

#define SDBS_KEPT_ORDERS 4

typedef struct sdbs_lanes {
    int64_t lanes;
    int64_t rows;
    int64_t chunk_count;
    struct sdbs_lane_chunk *chunks; /* those of all the pools, end to end */
    pthread_mutex_t lock;           /* over the orders; nothing is taken under it */
    struct sdbs_chunk_order *orders[SDBS_KEPT_ORDERS];
    int next_order;
} sdbs_lanes;

/* The pools must outlive the lanes. Free the lanes even if this fails. */
sdbs_code sdbs_lanes_init(sdbs_lanes *lanes, int64_t lane_count, sdbs_pool *const *pools,
                          int pool_count, sdbs_error *error);
void sdbs_lanes_free(sdbs_lanes *lanes);

/* Replaces each position by the row that it has under `key`, and tells the pools which chunks those
 * lanes are in and will come to next. */
sdbs_code sdbs_lanes_trace(sdbs_lanes *lanes, uint64_t key, int64_t *positions, int64_t count,
                           sdbs_error *error);

#endif
