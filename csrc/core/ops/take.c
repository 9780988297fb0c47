/* take: the first `count` elements. */
#include "core/base/numbers.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

typedef struct take {
    int64_t count;
} take;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(INTEGER, take, count),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_CHOOSES_ROWS};
}

static int64_t count_of(const sdbs_stage *stage) {
    return ((const take *)stage->own)->count;
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    stage->length = sdbs_min(stage->length, count_of(stage));
    stage->endless = false;
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    sdbs_context_count(stage, count);
    return sdbs_eval(context, stage->inputs[0], epoch_key, positions, count, out);
}

static sdbs_fate follow(const sdbs_stage *stage, int64_t *position) {
    return *position < count_of(stage) ? SDBS_PASSED_ON : SDBS_DISCARDED;
}

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    return sdbs_slice_next(cursor, context, 0, count_of(cursor->reading.stage), follow, want, out);
}

static const sdbs_cursor_type take_cursor = {sizeof(sdbs_fed_cursor), next, sdbs_fed_cursor_close};

const sdbs_op sdbs_take_op = {
    .name = "take",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(take),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &take_cursor,
    .move_shard = sdbs_shard_stays,
};
