/* Which rows of a stream anyone downstream will look at.
 *
 * A stream cannot jump over rows, but it need not run functions on them. Rows that a take, skip,
 * shard or resumed pass will discard travel as holes. A demand is an immutable chain, with a link
 * for each stage between a reader and the nearest one that needs every row; NULL demands all. */
#ifndef SDBS_RUN_DEMAND_H
#define SDBS_RUN_DEMAND_H

#include "core/plan/plan.h"

typedef enum sdbs_fate {
    SDBS_DISCARDED,
    SDBS_NEEDED,
    SDBS_PASSED_ON, /* whether it is needed is up to the stages further down */
} sdbs_fate;

/* What becomes of a stage's input row. One that is passed on gets its position in the output. */
typedef sdbs_fate sdbs_follow(const sdbs_stage *stage, int64_t *position);

/* The fields apply in order, and each may be zero. */
typedef struct sdbs_demand {
    const struct sdbs_demand *outer;
    int64_t shift; /* added to positions; rows that it makes negative are not demanded */
    int64_t group; /* so many rows make one element */
    sdbs_follow *follow;
    const sdbs_stage *stage;
} sdbs_demand;

bool sdbs_demanded(const sdbs_demand *demand, int64_t position);

/* Copies the chain into one allocation, which the caller frees. */
sdbs_code sdbs_demand_copy(const sdbs_demand *demand, sdbs_demand **copy, sdbs_error *error);

#endif
