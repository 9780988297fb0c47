/* A dataset's graph, bound for running: an array of stages, each after all of its inputs.
 *
 * The host describes each stage; sdbs_plan_link derives the rest. After that only the meters
 * change, so any number of threads may evaluate one plan. */
#ifndef SDBS_PLAN_PLAN_H
#define SDBS_PLAN_PLAN_H

#include "core/plan/functions.h"
#include "core/plan/op.h"
#include "core/run/meter.h"
#include "core/scheduler/gate.h"

struct sdbs_stage {
    /* Described by the host. */
    const sdbs_op *op;
    void *own;        /* the operation's struct */
    const char *name; /* for messages */
    int input_count;
    /* Its length is not known until the plan is bound to run, so its parameters may be empty and it
     * is never evaluated. Stages downstream inherit this. */
    bool unsized;

    /* Derived before the operation's `measure`. */
    const sdbs_stage **inputs;
    const struct sdbs_plan *plan;
    int index;
    int first; /* where this stage's subgraph begins in the plan */
    int depth;
    sdbs_traits traits;
    uint64_t key;          /* of a random stage */
    uint64_t salt;         /* of a stage that makes origins */
    int64_t random_before; /* how many random stages precede its subgraph */
    sdbs_meter *meter;
    sdbs_keeper keeper;

    /* Inherited, for `measure` to correct. The first two hold if they hold for all inputs, and the
     * next three are the first input's. */
    bool indexed;
    bool counted; /* its length is known, as an indexed stage's always is */
    bool endless;
    int64_t length;    /* if counted. If endless, as far as 63-bit positions reach */
    int64_t row_bytes; /* roughly the size of an element, or 0 if that is not known beforehand */
    /* These hold if they hold here or for any input. */
    bool costly;     /* it does more than move rows */
    bool calls_host; /* host work or user code */
    bool calls_user;
    bool pays_per_call; /* many rows cost about as much as one, so its work is cut less finely */
    /* The most threads that can usefully evaluate this stage at once; 0 if no function has a say.
     */
    int width;
    /* Set by `measure` if element i is simply place i of this lasting table, with origin i. */
    sdbs_table *whole_table;

    /* Derived last: the nearest stage downstream that drops this one's failures, or NULL. */
    const sdbs_stage *excuser;
};

typedef struct sdbs_plan {
    sdbs_stage *stages;
    int count;
    const sdbs_functions *functions;
    const sdbs_stage **links;
    sdbs_meter *meters;
    bool unmetered;        /* so that a benchmark can tell what the meters cost */
    int64_t random_before; /* the host's, where this is part of a larger graph */
} sdbs_plan;

/* Makes `count` zeroed stages. Free the plan even if this fails. */
sdbs_code sdbs_plan_init(sdbs_plan *plan, int count, const sdbs_functions *functions,
                         sdbs_error *error);
/* Sets the stage's operation, and makes its `own`. */
sdbs_code sdbs_stage_init(sdbs_stage *stage, const sdbs_op *op, sdbs_error *error);
sdbs_code sdbs_plan_link(sdbs_plan *plan, sdbs_error *error);
/* May enter the host. */
void sdbs_plan_free(sdbs_plan *plan);

static inline const sdbs_stage *sdbs_plan_root(const sdbs_plan *plan) {
    return &plan->stages[plan->count - 1];
}

/* For `measure`: makes the stage an indexed source of `length` elements, as if it had no inputs. */
void sdbs_measure_as_source(sdbs_stage *stage, int64_t length);
/* For `measure`: fails, saying that the stage would have too many elements. */
sdbs_code sdbs_too_long(const sdbs_stage *stage, sdbs_error *error);

#endif
