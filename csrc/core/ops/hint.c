/* hint: passes everything. The rewriter may put a shard in its place. */
#include "core/run/cursor.h"
#include "core/run/eval.h"

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_MARKS_SHARD};
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    sdbs_context_count(stage, count);
    return sdbs_eval(context, stage->inputs[0], epoch_key, positions, count, out);
}

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    return sdbs_slice_next(cursor, context, 0, INT64_MAX, NULL, want, out);
}

static const sdbs_cursor_type hint_cursor = {sizeof(sdbs_fed_cursor), next, sdbs_fed_cursor_close};

const sdbs_op sdbs_hint_op = {
    .name = "hint",
    .arity = SDBS_ONE_INPUT,
    .parameters = sdbs_no_parameters,
    .traits = traits,
    .measure = sdbs_same_as_input,
    .eval = eval,
    .cursor = &hint_cursor,
    .move_shard = sdbs_shard_moves_up,
};
