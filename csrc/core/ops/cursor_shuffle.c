/* A stream's shuffle: each output is drawn from a buffer, which the input then refills. */
#include <stdlib.h>

#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/run/cursor.h"

typedef struct shuffler {
    sdbs_cursor base;
    sdbs_feed input;
    sdbs_block buffer;
    uint64_t drawn;
} shuffler;

static sdbs_code shuffle_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                              sdbs_block *out) {
    shuffler *self = (shuffler *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    sdbs_feed *input = &self->input;
    sdbs_block *buffer = &self->buffer;
    if (!input->reading.stage)
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
    sdbs_feed_fill(input, context, 1, sdbs_max(want, stage->count - buffer->count));
    int64_t start = sdbs_now(), drawn = 0;
    uint64_t key = sdbs_order_key(stage, cursor->reading.epoch_key);
    sdbs_code code = SDBS_OK;
    for (; drawn < want && !code; drawn++) {
        int64_t refill = sdbs_min(stage->count - buffer->count, sdbs_feed_waiting(input));
        if (refill &&
            (code = sdbs_block_take(buffer, sdbs_feed_pop(input, refill), refill, context->error)))
            break;
        if (buffer->count == 0 || (buffer->count < stage->count && input->end != SDBS_END)) {
            code = sdbs_feed_status(input, context);
            break;
        }
        sdbs_row *row =
            &buffer->rows[sdbs_below(sdbs_hash(key, self->drawn++), (uint64_t)buffer->count)];
        if (!(code = sdbs_block_take(out, row, 1, context->error)))
            *row = buffer->rows[--buffer->count];
    }
    sdbs_context_charge(context, stage, drawn, start);
    return code;
}

static void close_shuffler(sdbs_cursor *cursor) {
    shuffler *self = (shuffler *)cursor;
    sdbs_feed_close(&self->input);
    sdbs_block_free(&self->buffer);
    free(self);
}

const sdbs_cursor_type sdbs_shuffle_cursor = {sizeof(shuffler), shuffle_next, close_shuffler};
