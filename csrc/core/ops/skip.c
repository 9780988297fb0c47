/* skip: all but the first `count` elements. */
#include "core/base/numbers.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

typedef struct skip {
    int64_t count;
} skip;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(INTEGER, skip, count),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_CHOOSES_ROWS};
}

static int64_t count_of(const sdbs_stage *stage) {
    return ((const skip *)stage->own)->count;
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    stage->length = sdbs_max(0, stage->length - count_of(stage));
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    for (int64_t i = 0, skipped = count_of(stage); i < count; i++)
        positions[i] += skipped;
    sdbs_context_count(stage, count);
    return sdbs_eval(context, stage->inputs[0], epoch_key, positions, count, out);
}

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    return sdbs_slice_next(cursor, context, count_of(cursor->reading.stage), INT64_MAX, NULL, want,
                           out);
}

static const sdbs_cursor_type skip_cursor = {sizeof(sdbs_fed_cursor), next, sdbs_fed_cursor_close};

const sdbs_op sdbs_skip_op = {
    .name = "skip",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(skip),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &skip_cursor,
    .move_shard = sdbs_shard_stays,
};
