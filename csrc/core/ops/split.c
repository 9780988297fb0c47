/* split: one part of a shuffle that is the same in every epoch. */
#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/plan/permute.h"
#include "core/run/eval.h"

/* The bounds are fractions of this, since floating point differs between machines. */
#define WHOLE (INT64_C(1) << 62)

typedef struct split {
    uint64_t seed;
    int64_t start;
    int64_t stop;
} split;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(SEED, split, seed),
    SDBS_PARAMETER(INTEGER, split, start),
    SDBS_PARAMETER(INTEGER, split, stop),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const split *own = stage->own;
    return (sdbs_traits){SDBS_RANDOM_ONCE, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_HOLDS_OUT, .seed = own->seed};
}

/* The position at which a fraction cuts `length` elements. */
static int64_t cut(int64_t length, int64_t fraction) {
    return (int64_t)(((__int128)length * fraction + WHOLE / 2) / WHOLE);
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    const split *own = stage->own;
    stage->length = cut(stage->length, own->stop) - cut(stage->length, own->start);
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const sdbs_stage *input = stage->inputs[0];
    int64_t start = sdbs_now(), first = cut(input->length, ((const split *)stage->own)->start);
    for (int64_t i = 0; i < count; i++)
        positions[i] += first;
    sdbs_permute(sdbs_order_key(stage, epoch_key), input->length, positions, count);
    sdbs_context_charge(context, stage, count, start);
    return sdbs_eval(context, input, epoch_key, positions, count, out);
}

const sdbs_op sdbs_split_op = {
    .name = "split",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(split),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
