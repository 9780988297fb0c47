/* filter: a stream of the elements that the user's function keeps. */
#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/run/calls.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

typedef struct filter {
    void *function;
} filter;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, filter, function),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_USER_CODE, .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    stage->indexed = stage->counted = false;
    return SDBS_OK;
}

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    sdbs_feed *input = &((sdbs_fed_cursor *)cursor)->input;
    const sdbs_stage *stage = cursor->reading.stage;
    if (!input->reading.stage)
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
    int64_t count = sdbs_min(want, sdbs_feed_fill(input, context, 1, want));
    int64_t *positions = sdbs_positions_new(context, count);
    if (!positions)
        return SDBS_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        positions[i] = input->position + i;
    int64_t first = out->count;
    sdbs_call call = {context->plan->functions->test,
                      .function = ((const filter *)stage->own)->function};
    sdbs_code code = sdbs_feed_move(input, context, count, out);
    if (!code)
        code = sdbs_call_each(context, stage, call, positions, out, first);
    free(positions);
    sdbs_block_drop_holes(out, first);
    return code ? code : sdbs_feed_status(input, context);
}

static const sdbs_cursor_type filter_cursor = {sizeof(sdbs_fed_cursor), next,
                                               sdbs_fed_cursor_close};

const sdbs_op sdbs_filter_op = {
    .name = "filter",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(filter),
    .traits = traits,
    .measure = measure,
    .eval = sdbs_never_indexed,
    .cursor = &filter_cursor,
    .move_shard = sdbs_shard_stays,
};
