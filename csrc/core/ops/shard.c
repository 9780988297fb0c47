/* shard: one rank's share of the elements. plan/shard.h has the arithmetic. */
#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/plan/fillers.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

typedef struct share {
    sdbs_shard shard;
    bool marks_padding;
} share;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(SHARD, share, shard),
    SDBS_PARAMETER(FLAG, share, marks_padding),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_CHOOSES_ROWS};
}

static const sdbs_shard *shard_of(const sdbs_stage *stage) {
    return &((const share *)stage->own)->shard;
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    stage->length = sdbs_shard_length(shard_of(stage), stage->length);
    return SDBS_OK;
}

static bool marks_padding(const sdbs_stage *stage) {
    return ((const share *)stage->own)->marks_padding;
}

/* How many of so many input rows the shard yields, not counting its padding. */
static int64_t unpadded_length(const sdbs_stage *stage, int64_t rows) {
    sdbs_shard shard = *shard_of(stage);
    if (shard.remainder == SDBS_PAD)
        shard.remainder = SDBS_KEEP;
    return sdbs_shard_length(&shard, rows);
}

static sdbs_code eval_rows(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           int64_t *positions, int64_t count, sdbs_block *out) {
    const sdbs_shard *shard = shard_of(stage);
    int64_t start = sdbs_now(), unit = shard->unit;
    int64_t groups = sdbs_shard_groups(shard, stage->inputs[0]->length);
    for (int64_t i = 0; i < count; i++) {
        positions[i] = unit == 1 ? sdbs_shard_group(shard, groups, positions[i])
                                 : sdbs_shard_group(shard, groups, positions[i] / unit) * unit +
                                       positions[i] % unit;
    }
    sdbs_context_charge(context, stage, count, start);
    return sdbs_eval(context, stage->inputs[0], epoch_key, positions, count, out);
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    if (!marks_padding(stage))
        return eval_rows(context, stage, epoch_key, positions, count, out);
    int64_t unpadded = unpadded_length(stage, stage->inputs[0]->length);
    sdbs_code code = SDBS_OK;
    for (int64_t run = 0, end = 0; run < count && !code; run = end) {
        bool padding = positions[run] >= unpadded;
        while (end < count && (positions[end] >= unpadded) == padding)
            end++;
        int64_t first = out->count;
        code = eval_rows(context, stage, epoch_key, positions + run, end - run, out);
        for (int64_t i = first; padding && i < out->count; i++)
            sdbs_mark_filler(&out->rows[i]);
    }
    return code;
}

static sdbs_fate follow(const sdbs_stage *stage, int64_t *position) {
    const sdbs_shard *shard = shard_of(stage);
    if (sdbs_shard_may_pad_with(shard, *position))
        return SDBS_NEEDED;
    int64_t round = sdbs_shard_round_of(shard, *position);
    if (round < 0)
        return SDBS_DISCARDED;
    *position = round * shard->unit + *position % shard->unit;
    return SDBS_PASSED_ON;
}

typedef struct dealer {
    sdbs_cursor base;
    sdbs_feed input;
    /* This shard's rows. Only the first `certain` may go out: whether the rest are yielded depends
     * on how their round ends. */
    sdbs_feed own;
    int64_t certain;
    /* The first groups of the input, at their positions, in case one is needed as padding. */
    sdbs_block spares;
} dealer;

static sdbs_code deal_row(dealer *self, sdbs_context *context) {
    const sdbs_shard *shard = shard_of(self->base.reading.stage);
    int64_t position = self->input.position;
    sdbs_row *row = sdbs_feed_pop(&self->input, 1);
    sdbs_code code = SDBS_OK;
    if (sdbs_shard_may_pad_with(shard, position))
        code = sdbs_block_take(&self->spares, row, 1, context->error);
    else if (sdbs_shard_round_of(shard, position) >= 0)
        code = sdbs_block_take(&self->own.rows, row, 1, context->error);
    return code;
}

/* Drops what the last round does not yield, or adds what it lacks. */
static sdbs_code settle(dealer *self, sdbs_context *context) {
    const sdbs_shard *shard = shard_of(self->base.reading.stage);
    sdbs_feed *own = &self->own;
    int64_t total = self->input.position, length = sdbs_shard_length(shard, total);
    sdbs_block_truncate(&own->rows, own->head + self->certain - own->position);
    if (length == self->certain)
        return SDBS_OK;
    int64_t groups = sdbs_shard_groups(shard, total);
    int64_t group = sdbs_shard_group(shard, groups, sdbs_shard_rounds(shard, groups) - 1);
    sdbs_row *padding = self->spares.rows + group * shard->unit;
    for (int64_t i = 0; marks_padding(self->base.reading.stage) && i < length - self->certain; i++)
        sdbs_mark_filler(&padding[i]);
    sdbs_code code = sdbs_block_take(&own->rows, padding, length - self->certain, context->error);
    self->certain = length;
    return code;
}

static sdbs_code shard_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                            sdbs_block *out) {
    dealer *self = (dealer *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    sdbs_feed *input = &self->input, *own = &self->own;
    if (!input->reading.stage) {
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
        sdbs_feed_narrow(input, &cursor->reading, (sdbs_demand){.follow = follow, .stage = stage});
        input->reading.prefetch =
            sdbs_multiply_capped(input->reading.prefetch, shard_of(stage)->count);
    }
    sdbs_code code = SDBS_OK;
    if (own->position == self->certain && !own->end) {
        sdbs_feed_compact(own);
        bool resuming = input->position / shard_of(stage)->unit < shard_of(stage)->offset;
        int64_t step =
            resuming ? SDBS_DISCARD_STEP : sdbs_multiply_capped(want, shard_of(stage)->count);
        for (int64_t left = sdbs_feed_fill(input, context, 1, sdbs_min(step, SDBS_DISCARD_STEP));
             left > 0 && !code; left--)
            code = deal_row(self, context);
        self->certain = unpadded_length(stage, input->position);
        own->end = input->end;
        if (!code && own->end == SDBS_END)
            code = settle(self, context);
    }
    if (!code)
        code = sdbs_feed_move(own, context, sdbs_min(want, self->certain - own->position), out);
    return code || own->position < self->certain ? code : sdbs_feed_status(input, context);
}

static void close_dealer(sdbs_cursor *cursor) {
    dealer *self = (dealer *)cursor;
    sdbs_feed_close(&self->input);
    sdbs_feed_close(&self->own);
    sdbs_block_free(&self->spares);
    free(self);
}

static const sdbs_cursor_type shard_cursor = {sizeof(dealer), shard_next, close_dealer};

const sdbs_op sdbs_shard_op = {
    .name = "shard",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(share),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &shard_cursor,
    .move_shard = sdbs_shard_stays,
};
