#include "core/plan/plan.h"

#include <stdlib.h>

#include "core/base/assert.h"
#include "core/base/limits.h"
#include "core/base/numbers.h"

sdbs_code sdbs_plan_init(sdbs_plan *plan, int count, const sdbs_functions *functions,
                         sdbs_error *error) {
    *plan = (sdbs_plan){.functions = functions};
    if (count < 1 || count > SDBS_MAX_GRAPH_STAGES)
        return sdbs_fail(error, SDBS_INVALID,
                         "a graph of %d stages is past the limit of 100,000 in all its branches",
                         count);
    plan->stages = calloc((size_t)count, sizeof *plan->stages);
    plan->links = calloc((size_t)count, sizeof *plan->links);
    plan->meters = calloc((size_t)count, sizeof *plan->meters);
    if (!plan->stages || !plan->links || !plan->meters)
        return sdbs_fail_memory(error);
    plan->count = count;
    return SDBS_OK;
}

sdbs_code sdbs_stage_init(sdbs_stage *stage, const sdbs_op *op, sdbs_error *error) {
    stage->op = op;
    if (op->size && !(stage->own = calloc(1, op->size)))
        return sdbs_fail_memory(error);
    return SDBS_OK;
}

void sdbs_plan_free(sdbs_plan *plan) {
    /* Backwards, since a stage's tables may borrow from those upstream. */
    for (int i = plan->count - 1; i >= 0; i--) {
        sdbs_keeper_free(&plan->stages[i].keeper);
        free(plan->stages[i].own);
    }
    free(plan->stages);
    free(plan->links);
    free(plan->meters);
    *plan = (sdbs_plan){0};
}

sdbs_code sdbs_too_long(const sdbs_stage *stage, sdbs_error *error) {
    return sdbs_fail(error, SDBS_INVALID,
                     "%s would make a dataset past the limit of 2**63 - 1 elements", stage->name);
}

void sdbs_measure_as_source(sdbs_stage *stage, int64_t length) {
    stage->indexed = stage->counted = true;
    stage->endless = stage->costly = stage->calls_host = stage->calls_user = false;
    stage->pays_per_call = false;
    stage->length = length;
    stage->row_bytes = stage->width = 0;
}

static bool has_right_inputs(const sdbs_stage *stage) {
    sdbs_arity arity = stage->op->arity;
    if (stage->input_count == 0)
        return arity == SDBS_NO_INPUT || arity == SDBS_AT_MOST_ONE_INPUT;
    return stage->input_count == 1 ? arity != SDBS_NO_INPUT
                                   : stage->input_count > 1 && arity == SDBS_MANY_INPUTS;
}

/* Each input's subgraph ends just before the next one's begins. */
static sdbs_code find_inputs(const sdbs_plan *plan, sdbs_stage *stage, sdbs_error *error) {
    if (!has_right_inputs(stage))
        return sdbs_fail(error, SDBS_INVALID, "%s cannot take %d inputs", stage->name,
                         stage->input_count);
    stage->first = stage->index;
    stage->depth = 1;
    for (int i = stage->input_count - 1; i >= 0; i--) {
        const sdbs_stage *input = stage->first ? &plan->stages[stage->first - 1] : NULL;
        if (!input)
            return sdbs_fail(error, SDBS_INVALID, "%s lacks an input", stage->name);
        stage->inputs[i] = input;
        stage->first = input->first;
        stage->depth = (int)sdbs_max(stage->depth, input->depth + 1);
    }
    if (stage->depth > SDBS_MAX_STAGES)
        return sdbs_fail(error, SDBS_INVALID,
                         "a graph of %d stages, one after another, is past the limit of 1,000: "
                         "to join many datasets use sdbs.concatenate",
                         stage->depth);
    return SDBS_OK;
}

static void inherit(sdbs_stage *stage) {
    stage->indexed = stage->counted = true;
    for (int i = 0; i < stage->input_count; i++) {
        const sdbs_stage *input = stage->inputs[i];
        stage->indexed &= input->indexed;
        stage->counted &= input->counted;
        stage->unsized |= input->unsized;
        stage->costly |= input->costly;
        stage->calls_host |= input->calls_host;
        stage->calls_user |= input->calls_user;
        stage->pays_per_call |= input->pays_per_call;
        /* Any other input is read through a cursor, by a ring that has its own width. */
        if (input->indexed || input->op->transform)
            stage->width = (int)sdbs_max(stage->width, input->width);
    }
    if (stage->input_count) {
        stage->length = stage->inputs[0]->length;
        stage->endless = stage->inputs[0]->endless;
        stage->row_bytes = stage->inputs[0]->row_bytes;
    }
}

static void add_own_effort(sdbs_stage *stage) {
    sdbs_effort effort = stage->traits.effort;
    stage->calls_user |= effort == SDBS_USER_CODE;
    stage->calls_host |= effort == SDBS_USER_CODE || effort == SDBS_HOST_WORK;
    stage->costly |= stage->calls_host || effort == SDBS_NATIVE_WORK;
    bool parallel = stage->indexed || !stage->op->cursor;
    if (parallel && (effort == SDBS_USER_CODE || effort == SDBS_NATIVE_WORK)) {
        const sdbs_gate *gate = stage->traits.gate;
        stage->width = (int)sdbs_max(stage->width, gate ? gate->width : SDBS_MAX_THREADS);
    }
}

/* How many stages of each kind come before some place in the plan. */
typedef struct tally {
    uint64_t random, random_once, making_origins;
} tally;

/* A stage that draws anew each epoch is numbered within the whole graph, so that two branches with
 * one seed differ. A fixed order is numbered among the fixed orders of its own subgraph: the parts
 * of a split stay disjoint inside a zip, and when only one of them is augmented first. */
static void derive_keys(const sdbs_plan *plan, sdbs_stage *stage, tally *tallies) {
    tally before = tallies[stage->index], outside = tallies[stage->first];
    sdbs_randomness randomness = stage->traits.randomness;
    bool makes_origins = stage->traits.origins == SDBS_MAKES_ORIGINS;
    if (randomness != SDBS_NOT_RANDOM)
        stage->key =
            sdbs_hash(stage->traits.seed, randomness == SDBS_RANDOM_ONCE
                                              ? before.random_once - outside.random_once
                                              : before.random + (uint64_t)plan->random_before);
    if (makes_origins)
        stage->salt = before.making_origins - outside.making_origins;
    stage->random_before = (int64_t)outside.random;
    tallies[stage->index + 1] = (tally){before.random + (randomness != SDBS_NOT_RANDOM),
                                        before.random_once + (randomness == SDBS_RANDOM_ONCE),
                                        before.making_origins + makes_origins};
}

static sdbs_code link_stage(const sdbs_plan *plan, sdbs_stage *stage, tally *tallies,
                            sdbs_error *error) {
    sdbs_code code = find_inputs(plan, stage, error);
    if (code)
        return code;
    stage->traits = stage->op->traits(stage);
    if ((code = sdbs_traits_check(stage->op, stage->traits, error)))
        return code;
    derive_keys(plan, stage, tallies);
    inherit(stage);
    if ((code = stage->op->measure(stage, error)))
        return code;
    SDBS_ASSERT(stage->counted || !stage->indexed);
    add_own_effort(stage);
    if (!stage->counted)
        stage->length = 0;
    return SDBS_OK;
}

/* An indexed stage must give every element that it is asked for, so nothing within it is dropped.
 * Nor is anything in a `paired` input of a zip, unless its hole is sure to get as far as the zip.
 */
static void find_excusers(sdbs_plan *plan, int index, const sdbs_stage *excuser, bool paired) {
    sdbs_stage *stage = &plan->stages[index];
    bool keeps_holes =
        stage->indexed || !stage->op->cursor || stage->traits.role == SDBS_PAIRS_ROWS;
    stage->excuser = excuser = paired && !keeps_holes ? NULL : excuser;
    if (stage->traits.role == SDBS_EXCUSES) {
        excuser = stage;
        paired = false;
    }
    paired |= stage->traits.role == SDBS_PAIRS_ROWS;
    for (int i = 0; i < stage->input_count && !stage->indexed; i++)
        find_excusers(plan, stage->inputs[i]->index, excuser, paired);
}

sdbs_code sdbs_plan_link(sdbs_plan *plan, sdbs_error *error) {
    tally *tallies = calloc((size_t)plan->count + 1, sizeof *tallies);
    if (!tallies)
        return sdbs_fail_memory(error);
    const sdbs_stage **free_links = plan->links;
    sdbs_code code = SDBS_OK;
    for (int index = 0; index < plan->count && !code; index++) {
        sdbs_stage *stage = &plan->stages[index];
        stage->plan = plan;
        stage->index = index;
        stage->meter = &plan->meters[index];
        stage->inputs = free_links;
        /* Every stage before this one is an input at most once. */
        if (stage->input_count > plan->links + index - free_links)
            code = sdbs_fail(error, SDBS_INVALID, "%s lacks an input", stage->name);
        else if (!(code = link_stage(plan, stage, tallies, error)))
            free_links += stage->input_count;
    }
    free(tallies);
    if (!code)
        find_excusers(plan, plan->count - 1, NULL, false);
    for (int index = 0; index < plan->count; index++) {
        if (!plan->stages[index].width)
            plan->stages[index].width = SDBS_MAX_THREADS;
    }
    return code;
}
