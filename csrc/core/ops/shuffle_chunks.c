/* shuffle(chunks=): see files/lanes.h. Only file sources, concatenations and maps come before it,
 * so its input's rows are those of the sources, end to end. */
#include <stdlib.h>

#include "core/files/lanes.h"
#include "core/ops/from_chunks.h"
#include "core/plan/keys.h"
#include "core/run/eval.h"

typedef struct shuffle_chunks {
    uint64_t seed;
    bool reshuffle;
    int64_t chunks;
    sdbs_lanes lanes;
} shuffle_chunks;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(SEED, shuffle_chunks, seed),
    SDBS_PARAMETER(FLAG, shuffle_chunks, reshuffle),
    SDBS_PARAMETER(INTEGER, shuffle_chunks, chunks),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const shuffle_chunks *own = stage->own;
    return (sdbs_traits){.randomness = own->reshuffle ? SDBS_RANDOM_EACH_EPOCH : SDBS_RANDOM_ONCE,
                         .origins = SDBS_KEEPS_ORIGINS,
                         .effort = SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE,
                         .seed = own->seed};
}

static int find_pools(const sdbs_stage *stage, sdbs_pool **pools) {
    if ((*pools = sdbs_pool_of(stage)))
        return 1;
    int count = 0;
    for (int i = 0; i < stage->input_count; i++)
        count += find_pools(stage->inputs[i], pools + count);
    return count;
}

static void free_lanes(void *lanes) {
    sdbs_lanes_free(lanes);
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    shuffle_chunks *own = stage->own;
    if (stage->unsized)
        return SDBS_OK;
    sdbs_pool **pools = (sdbs_pool **)calloc((size_t)stage->index + 1, sizeof *pools);
    if (!pools)
        return sdbs_fail_memory(error);
    sdbs_code code =
        sdbs_lanes_init(&own->lanes, own->chunks, pools, find_pools(stage, pools), error);
    free((void *)pools);
    if (!sdbs_keep(&stage->keeper, free_lanes, &own->lanes))
        return sdbs_fail_memory(error);
    if (!code && (own->chunks < 1 || !stage->indexed || own->lanes.rows != stage->length))
        return sdbs_fail(error, SDBS_INVALID, "%s does not follow file sources", stage->name);
    return code;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    shuffle_chunks *own = stage->own;
    int64_t start = sdbs_context_begin(context, stage);
    sdbs_code code = sdbs_lanes_trace(&own->lanes, sdbs_order_key(stage, epoch_key), positions,
                                      count, context->error);
    sdbs_context_charge(context, stage, count, start);
    return code ? code : sdbs_eval(context, stage->inputs[0], epoch_key, positions, count, out);
}

const sdbs_op sdbs_shuffle_chunks_op = {
    .name = "shuffle_chunks",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(shuffle_chunks),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
