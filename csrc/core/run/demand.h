/* Which rows of a stream anyone downstream will look at.
 *
 * A stream cannot jump over rows, but it need not run functions on them. Rows that a take, skip,
 * shard or resumed pass will discard travel as holes. A demand is an immutable chain, with a link
 * for each stage between a reader and the nearest one that needs every row; NULL demands all. */
#ifndef SDBS_RUN_DEMAND_H
#define SDBS_RUN_DEMAND_H

#include "core/plan/plan.h"

typedef struct sdbs_demand {
    const struct sdbs_demand *outer;
    /* A take, shard or batch that the rows pass through, or NULL. */
    const sdbs_stage *stage;
    /* Added to positions first. Rows that it makes negative are not demanded. */
    int64_t shift;
} sdbs_demand;

bool sdbs_demanded(const sdbs_demand *demand, int64_t position);

/* Copies the chain into one allocation, which the caller frees. */
sdbs_code sdbs_demand_copy(const sdbs_demand *demand, sdbs_demand **copy, sdbs_error *error);

#endif
