#include "core/plan/plan.h"

#include <stdlib.h>

#include "core/base/limits.h"
#include "core/base/numbers.h"

sdbs_code sdbs_plan_init(sdbs_plan *plan, int count, const sdbs_functions *functions,
                         sdbs_error *error) {
    *plan = (sdbs_plan){.functions = functions};
    if (count < 1 || count > SDBS_MAX_STAGES)
        return sdbs_fail(error, SDBS_INVALID, "a graph of %d stages is past the limit of 1,000",
                         count);
    plan->stages = calloc((size_t)count, sizeof *plan->stages);
    plan->links = calloc((size_t)count, sizeof *plan->links);
    plan->meters = calloc((size_t)count, sizeof *plan->meters);
    if (!plan->stages || !plan->links || !plan->meters)
        return sdbs_fail_memory(error);
    plan->count = count;
    return SDBS_OK;
}

void sdbs_plan_free(sdbs_plan *plan) {
    free(plan->stages);
    free(plan->links);
    free(plan->meters);
    *plan = (sdbs_plan){0};
}

static sdbs_code too_long(const sdbs_stage *stage, sdbs_error *error) {
    return sdbs_fail(error, SDBS_INVALID,
                     "%s would make a dataset past the limit of 2**63 - 1 elements", stage->name);
}

static void measure_zip(sdbs_stage *stage) {
    for (int i = 0; i < stage->input_count; i++) {
        stage->length = sdbs_min(stage->length, stage->inputs[i]->length);
        stage->endless &= stage->inputs[i]->endless;
    }
}

static sdbs_code measure_repeat(sdbs_stage *stage, sdbs_error *error) {
    bool empty = stage->count == 0 || (stage->counted && !stage->unsized && stage->length == 0);
    stage->endless = !empty && (stage->endless || stage->count < 0);
    if (empty || stage->endless)
        stage->length = empty ? 0 : INT64_MAX;
    else if (__builtin_mul_overflow(stage->length, stage->count, &stage->length))
        return too_long(stage, error);
    return SDBS_OK;
}

/* Derives the kind and length, which start as the first input's. */
static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    int64_t length = stage->length;
    switch (stage->op) {
    case SDBS_OP_TABLE:
    case SDBS_OP_SEQUENCE:
        stage->length = stage->count;
        break;
    case SDBS_OP_SHUFFLE:
        stage->indexed &= !stage->endless;
        stage->counted &= !stage->endless;
        break;
    case SDBS_OP_SPLIT:
        stage->length = sdbs_cut(length, stage->stop) - sdbs_cut(length, stage->start);
        break;
    case SDBS_OP_BATCH:
        stage->length =
            stage->drop_remainder ? length / stage->count : sdbs_divide_up(length, stage->count);
        break;
    case SDBS_OP_TAKE:
        stage->length = sdbs_min(length, stage->count);
        stage->endless = false;
        break;
    case SDBS_OP_SKIP:
        stage->length = sdbs_max(0, length - stage->count);
        break;
    case SDBS_OP_SHARD:
        stage->length = sdbs_shard_length(&stage->shard, length);
        break;
    case SDBS_OP_CONCATENATE:
        stage->endless |= stage->inputs[1]->endless;
        if (__builtin_add_overflow(length, stage->inputs[1]->length, &stage->length)) {
            if (!stage->endless)
                return too_long(stage, error);
            stage->length = INT64_MAX;
        }
        break;
    case SDBS_OP_REPEAT:
        return measure_repeat(stage, error);
    case SDBS_OP_ZIP:
        measure_zip(stage);
        break;
    case SDBS_OP_FILTER:
    case SDBS_OP_EXPAND:
        stage->indexed = stage->counted = false;
        break;
    case SDBS_OP_REMOTE:
        stage->indexed = false;
        stage->counted &= stage->count > 0;
        stage->length = length / sdbs_max(stage->count, 1);
        break;
    default:
        break;
    }
    return SDBS_OK;
}

static bool has_function(const sdbs_stage *stage) {
    return stage->op == SDBS_OP_SEQUENCE || stage->op == SDBS_OP_MAP ||
           stage->op == SDBS_OP_RANDOM_MAP || stage->op == SDBS_OP_FILTER ||
           stage->op == SDBS_OP_EXPAND || stage->op == SDBS_OP_REMOTE || stage->custom_collate;
}

static void inherit(sdbs_stage *stage) {
    stage->indexed = stage->counted = true;
    /* A stream's cache is built before the plan runs, and is then a source. */
    if (stage->op == SDBS_OP_CACHE && !stage->inputs[0]->indexed) {
        stage->length = stage->count;
        return;
    }
    stage->calls_host = has_function(stage) || stage->op == SDBS_OP_ZIP ||
                        (stage->table && stage->table->layout->needs_host);
    stage->calls_user = has_function(stage) && !stage->instant && !stage->files;
    /* Until the end of linking, a width of 0 means that no function has a say. */
    bool serial =
        stage->op == SDBS_OP_FILTER || stage->op == SDBS_OP_EXPAND || stage->op == SDBS_OP_REMOTE;
    if (has_function(stage) && !serial && !stage->instant)
        stage->width = stage->gate ? stage->gate->width : SDBS_MAX_THREADS;
    for (int i = 0; i < stage->input_count; i++) {
        const sdbs_stage *input = stage->inputs[i];
        stage->indexed &= input->indexed;
        stage->counted &= input->counted;
        stage->unsized |= input->unsized;
        stage->calls_host |= input->calls_host;
        stage->calls_user |= input->calls_user;
        if (input->indexed || input->op == SDBS_OP_MAP || input->op == SDBS_OP_RANDOM_MAP)
            stage->width = (int)sdbs_max(stage->width, input->width);
    }
    if (stage->input_count) {
        stage->length = stage->inputs[0]->length;
        stage->endless = stage->inputs[0]->endless;
    }
    if (stage->op == SDBS_OP_CACHE) {
        stage->calls_host = !stage->warm;
        stage->calls_user = stage->calls_user && !stage->warm;
        stage->width = stage->warm ? 0 : stage->width;
    }
}

static bool is_random(const sdbs_stage *stage) {
    return stage->op == SDBS_OP_RANDOM_MAP || stage->op == SDBS_OP_SHUFFLE ||
           stage->op == SDBS_OP_SPLIT;
}

static bool is_fixed_order(const sdbs_stage *stage) {
    return is_random(stage) && stage->op != SDBS_OP_RANDOM_MAP && !stage->reshuffle;
}

static bool makes_origins(const sdbs_stage *stage) {
    return stage->op == SDBS_OP_CONCATENATE || stage->op == SDBS_OP_REPEAT ||
           stage->op == SDBS_OP_EXPAND;
}

static uint64_t count_between(const sdbs_plan *plan, int first, int end,
                              bool (*counts)(const sdbs_stage *)) {
    uint64_t count = 0;
    for (int i = first; i < end; i++)
        count += counts(&plan->stages[i]);
    return count;
}

/* A stage that draws anew each epoch is numbered within the whole graph, so that two branches with
 * one seed differ. A fixed order is numbered among the fixed orders of its own subgraph: the parts
 * of a split stay disjoint inside a zip, and when only one of them is augmented first. */
static void derive_keys(const sdbs_plan *plan, sdbs_stage *stage) {
    if (is_random(stage)) {
        uint64_t ordinal =
            is_fixed_order(stage)
                ? count_between(plan, stage->first, stage->index, is_fixed_order)
                : count_between(plan, 0, stage->index, is_random) + plan->random_before;
        stage->key = sdbs_hash(stage->seed, ordinal);
    }
    if (stage->op == SDBS_OP_REMOTE)
        stage->random_before = (int64_t)count_between(plan, 0, stage->first, is_random);
    if (makes_origins(stage))
        stage->salt = count_between(plan, stage->first, stage->index, makes_origins);
}

sdbs_code sdbs_plan_link(sdbs_plan *plan, sdbs_error *error) {
    const sdbs_stage **free_links = plan->links;
    for (int index = 0; index < plan->count; index++) {
        sdbs_stage *stage = &plan->stages[index];
        stage->index = stage->first = index;
        stage->meter = &plan->meters[index];
        stage->inputs = free_links;
        for (int i = stage->input_count - 1; i >= 0; i--) {
            if (stage->first == 0)
                return sdbs_fail(error, SDBS_INVALID, "%s lacks an input", stage->name);
            stage->inputs[i] = &plan->stages[stage->first - 1];
            stage->first = stage->inputs[i]->first;
        }
        free_links += stage->input_count;
        inherit(stage);
        sdbs_code code = measure(stage, error);
        if (code)
            return code;
        if (!stage->counted)
            stage->length = 0;
        derive_keys(plan, stage);
    }
    for (int index = 0; index < plan->count; index++) {
        if (!plan->stages[index].width)
            plan->stages[index].width = SDBS_MAX_THREADS;
    }
    return SDBS_OK;
}
