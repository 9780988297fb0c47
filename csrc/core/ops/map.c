/* map: the user's function replaces each element. */
#include "core/run/calls.h"

typedef struct map {
    void *function;
    sdbs_gate *gate;
} map;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, map, function),
    SDBS_PARAMETER(GATE, map, gate),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const map *own = stage->own;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_USER_CODE, .role = SDBS_NO_ROLE,
                         .gate = own->gate};
}

static sdbs_code transform(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           const int64_t *positions, sdbs_block *block, int64_t first) {
    sdbs_call call = {context->plan->functions->map, ((const map *)stage->own)->function,
                      .epoch_key = epoch_key};
    return sdbs_call_each(context, stage, call, positions, block, first);
}

const sdbs_op sdbs_map_op = {
    .name = "map",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(map),
    .traits = traits,
    .measure = sdbs_same_as_input,
    .eval = sdbs_eval_by_transform,
    .transform = transform,
    .move_shard = sdbs_shard_moves_up,
};
