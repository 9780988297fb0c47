/* The cursors that join inputs: one after another, or side by side. */
#include <stdlib.h>

#include "core/plan/keys.h"
#include "core/run/cursor.h"
#include "core/run/transform.h"

/* A concatenation or a repetition. */
typedef struct chain {
    sdbs_cursor base;
    sdbs_feed input;
    int64_t part;
    int64_t part_start;
} chain;

static sdbs_code chain_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                            sdbs_block *out) {
    chain *self = (chain *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    sdbs_feed *input = &self->input;
    bool repeats = stage->op == SDBS_OP_REPEAT;
    if (self->part == (repeats ? stage->count : stage->input_count))
        return SDBS_END;
    if (!input->reading.stage) {
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[repeats ? 0 : self->part]);
        sdbs_feed_narrow(input, &cursor->reading, NULL, self->part_start);
        if (repeats)
            input->reading.epoch_key = sdbs_in_part(stage, self->part, cursor->reading.epoch_key);
    }
    int64_t first = out->count;
    sdbs_code code = sdbs_feed_move(input, context,
                                    sdbs_min(want, sdbs_feed_fill(input, context, 1, want)), out);
    sdbs_mark_part(stage, self->part, out, first);
    if (code || (code = sdbs_feed_status(input, context)) != SDBS_END)
        return code;
    if (repeats && stage->count < 0 && input->position == 0)
        return SDBS_END;
    self->part++;
    self->part_start += input->position;
    sdbs_feed_close(input);
    return SDBS_OK;
}

static void close_chain(sdbs_cursor *cursor) {
    sdbs_feed_close(&((chain *)cursor)->input);
    free(cursor);
}

const sdbs_cursor_type sdbs_chain_cursor = {sizeof(chain), chain_next, close_chain};

typedef struct zipper {
    sdbs_cursor base;
    sdbs_feed *inputs;
    sdbs_block tuple;
} zipper;

static sdbs_code zip_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                          sdbs_block *out) {
    zipper *self = (zipper *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    if (!self->inputs && !(self->inputs = calloc((size_t)stage->input_count, sizeof(sdbs_feed))))
        return sdbs_fail_memory(context->error);
    for (int k = 0; k < stage->input_count; k++) {
        sdbs_feed *input = &self->inputs[k];
        if (!input->reading.stage) {
            sdbs_feed_aim(input, &cursor->reading, stage->inputs[k]);
            sdbs_feed_narrow(input, &cursor->reading, NULL, 0);
        }
        want = sdbs_min(want, sdbs_feed_fill(input, context, 1, want));
        if (want == 0)
            return sdbs_feed_status(input, context);
    }
    sdbs_code code = SDBS_OK;
    for (int64_t i = 0; i < want && !code; i++) {
        int64_t position = self->inputs[0].position;
        for (int k = 0; k < stage->input_count && !code; k++)
            code = sdbs_block_take(&self->tuple, sdbs_feed_pop(&self->inputs[k], 1), 1,
                                   context->error);
        if (!code)
            code =
                sdbs_combine(context, stage, self->tuple.rows, stage->input_count, position, out);
        sdbs_block_truncate(&self->tuple, 0);
    }
    return code;
}

static void close_zipper(sdbs_cursor *cursor) {
    zipper *self = (zipper *)cursor;
    for (int k = 0; self->inputs && k < cursor->reading.stage->input_count; k++)
        sdbs_feed_close(&self->inputs[k]);
    free(self->inputs);
    sdbs_block_free(&self->tuple);
    free(self);
}

const sdbs_cursor_type sdbs_zip_cursor = {sizeof(zipper), zip_next, close_zipper};
