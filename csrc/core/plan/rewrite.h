/* The shard rewriter: from a graph to one rank's version of it. It never changes its input. */
#ifndef SDBS_PLAN_REWRITE_H
#define SDBS_PLAN_REWRITE_H

#include "core/plan/plan.h"

typedef enum sdbs_policy {
    SDBS_BY_DATA,
    SDBS_BY_FILE,
    SDBS_BY_FILE_OR_DATA,
    SDBS_BY_HINT,
} sdbs_policy;

/* A stage of the result: stage number `kept` of the input or, if that is -1, a new shard. */
typedef struct sdbs_rewritten {
    int kept;
    sdbs_shard shard;
} sdbs_rewritten;

typedef struct sdbs_rewrite {
    sdbs_rewritten *stages; /* in a plan's order; the caller frees it */
    int count;
    sdbs_policy policy; /* the one that was applied */
} sdbs_rewrite;

/* `shard` has a unit of 1; its offset counts the graph's output elements. */
sdbs_code sdbs_rewrite_for_shard(const sdbs_plan *plan, sdbs_policy policy, sdbs_shard shard,
                                 sdbs_rewrite *out, sdbs_error *error);

#endif
