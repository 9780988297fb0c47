/* shuffle: a permutation of indexed data. In a stream each output is drawn from a buffer, which the
 * input then refills. */
#include <stdlib.h>

#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/plan/permute.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

typedef struct shuffle {
    uint64_t seed;
    bool reshuffle;
    int64_t buffer_size;
} shuffle;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(SEED, shuffle, seed),
    SDBS_PARAMETER(FLAG, shuffle, reshuffle),
    SDBS_PARAMETER(INTEGER, shuffle, buffer_size),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const shuffle *own = stage->own;
    return (sdbs_traits){own->reshuffle ? SDBS_RANDOM_EACH_EPOCH : SDBS_RANDOM_ONCE,
                         SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS, SDBS_NO_ROLE, .seed = own->seed};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    stage->indexed &= !stage->endless;
    stage->counted &= !stage->endless;
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    int64_t start = sdbs_now();
    sdbs_permute(sdbs_order_key(stage, epoch_key), stage->length, positions, count);
    sdbs_context_charge(context, stage, count, start);
    return sdbs_eval(context, stage->inputs[0], epoch_key, positions, count, out);
}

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
    int64_t size = ((const shuffle *)stage->own)->buffer_size;
    sdbs_feed *input = &self->input;
    sdbs_block *buffer = &self->buffer;
    if (!input->reading.stage)
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
    sdbs_feed_fill(input, context, 1, sdbs_max(want, size - buffer->count));
    int64_t start = sdbs_now(), drawn = 0;
    uint64_t key = sdbs_order_key(stage, cursor->reading.epoch_key);
    sdbs_code code = SDBS_OK;
    for (; drawn < want && !code; drawn++) {
        int64_t refill = sdbs_min(size - buffer->count, sdbs_feed_waiting(input));
        if (refill &&
            (code = sdbs_block_take(buffer, sdbs_feed_pop(input, refill), refill, context->error)))
            break;
        if (buffer->count == 0 || (buffer->count < size && input->end != SDBS_END)) {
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

static const sdbs_cursor_type shuffle_cursor = {sizeof(shuffler), shuffle_next, close_shuffler};

const sdbs_op sdbs_shuffle_op = {
    .name = "shuffle",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(shuffle),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &shuffle_cursor,
    .move_shard = sdbs_shard_stays,
};
