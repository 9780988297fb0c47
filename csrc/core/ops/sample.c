/* Weighted draws with replacement. Each position draws a number below the sum of the weights, and
 * takes the first row whose running sum is above it. Saved states rely on this: it must never
 * change. */
#include "core/base/wait.h"
#include "core/run/cursor.h"
#include "core/sequences/chosen.h"

#define SEARCHES_AT_ONCE 32

typedef struct sample {
    sdbs_memory sums; /* int64: for each row, its weight and those before it */
    int64_t draws;
    uint64_t seed;
} sample;

static sdbs_traits traits(const sdbs_stage *stage) {
    return (sdbs_traits){.randomness = SDBS_RANDOM_EACH_EPOCH,
                         .origins = SDBS_MAKES_ORIGINS,
                         .effort = SDBS_MOVES_ROWS,
                         .role = SDBS_NAMES_ROWS,
                         .seed = ((const sample *)stage->own)->seed};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    const sample *self = stage->own;
    int64_t rows = self->sums.bytes / 8;
    if (!rows || (!stage->unsized && rows != stage->length))
        return sdbs_fail(error, SDBS_INVALID,
                         "sample() was given %lld weights for a dataset of %lld elements: it "
                         "takes one for each element, as in class_weights[labels]",
                         (long long)rows, (long long)stage->length);
    stage->length = self->draws;
    return SDBS_OK;
}

/* The searches advance together, so that their reads of memory overlap. */
static void draw(const sample *self, uint64_t key, const int64_t *positions, int64_t count,
                 int64_t *chosen) {
    const int64_t *sums = self->sums.data;
    int64_t rows = self->sums.bytes / 8, drawn[SEARCHES_AT_ONCE];
    for (int64_t i = 0; i < count; i++) {
        drawn[i] =
            (int64_t)sdbs_below(sdbs_hash(key, (uint64_t)positions[i]), (uint64_t)sums[rows - 1]);
        chosen[i] = 0;
    }
    for (; rows > 1; rows -= rows / 2) {
        for (int64_t i = 0, half = rows / 2; i < count; i++)
            chosen[i] += half & -(int64_t)(sums[chosen[i] + half - 1] <= drawn[i]);
    }
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    int64_t *chosen = sdbs_positions_new(context, count), start = sdbs_now();
    if (!chosen)
        return SDBS_NO_MEMORY;
    for (int64_t first = 0; first < count; first += SEARCHES_AT_ONCE)
        draw(stage->own, sdbs_hash(stage->key, epoch_key), positions + first,
             sdbs_min(SEARCHES_AT_ONCE, count - first), chosen + first);
    sdbs_context_charge(context, stage, count, start);
    return sdbs_eval_chosen(context, stage, epoch_key, positions, chosen, count, out);
}

const sdbs_op sdbs_sample_op = {
    .name = "sample",
    .arity = SDBS_ONE_INPUT,
    .parameters = (const sdbs_parameter[]){SDBS_PARAMETER(MEMORY, sample, sums),
                                           SDBS_PARAMETER(INTEGER, sample, draws),
                                           SDBS_PARAMETER(SEED, sample, seed),
                                           {0}},
    .size = sizeof(sample),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
