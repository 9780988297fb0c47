/* random_map: a map whose function also gets draws, keyed by the element's origin. */
#include "core/run/calls.h"

typedef struct random_map {
    void *function;
    sdbs_gate *gate;
    uint64_t seed;
} random_map;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, random_map, function),
    SDBS_PARAMETER(GATE, random_map, gate),
    SDBS_PARAMETER(SEED, random_map, seed),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const random_map *own = stage->own;
    return (sdbs_traits){SDBS_RANDOM_EACH_EPOCH, SDBS_KEEPS_ORIGINS, SDBS_USER_CODE,
                         .role = SDBS_NO_ROLE,   .seed = own->seed,  .gate = own->gate};
}

static sdbs_code transform(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           const int64_t *positions, sdbs_block *block, int64_t first) {
    sdbs_call call = {context->plan->functions->random_map,
                      ((const random_map *)stage->own)->function, .epoch_key = epoch_key};
    return sdbs_call_each(context, stage, call, positions, block, first);
}

const sdbs_op sdbs_random_map_op = {
    .name = "random_map",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(random_map),
    .traits = traits,
    .measure = sdbs_same_as_input,
    .eval = sdbs_eval_by_transform,
    .transform = transform,
    .move_shard = sdbs_shard_moves_up,
};
