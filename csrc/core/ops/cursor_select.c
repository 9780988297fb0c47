/* The cursors that pass some rows on and drop the rest. */
#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"
#include "core/run/transform.h"

/* Rows that are only dropped may be read in larger steps than the reader asks for. */
#define DISCARD_STEP 4096

typedef struct selector {
    sdbs_cursor base;
    sdbs_feed input;
} selector;

static void close_selector(sdbs_cursor *cursor) {
    sdbs_feed_close(&((selector *)cursor)->input);
    free(cursor);
}

/* A take, a skip, or a hint that nothing filled in. */
static sdbs_code slice_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                            sdbs_block *out) {
    sdbs_feed *input = &((selector *)cursor)->input;
    const sdbs_stage *stage = cursor->reading.stage;
    bool takes = stage->op == SDBS_OP_TAKE;
    int64_t start = stage->op == SDBS_OP_SKIP ? stage->count : 0;
    int64_t stop = takes ? stage->count : INT64_MAX;
    if (!input->reading.stage) {
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
        sdbs_feed_narrow(input, &cursor->reading, takes ? stage : NULL, -start);
    }
    if (input->position < start) {
        int64_t step = sdbs_min(start - input->position, DISCARD_STEP);
        sdbs_feed_pop(input, sdbs_min(step, sdbs_feed_fill(input, context, 1, step)));
    } else if (input->position < stop) {
        want = sdbs_min(want, stop - input->position);
        int64_t count = sdbs_min(want, sdbs_feed_fill(input, context, 1, want));
        sdbs_code code = sdbs_feed_move(input, context, count, out);
        if (code)
            return code;
    }
    return input->position == stop ? SDBS_END : sdbs_feed_status(input, context);
}

const sdbs_cursor_type sdbs_slice_cursor = {sizeof(selector), slice_next, close_selector};

static sdbs_code filter_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                             sdbs_block *out) {
    sdbs_feed *input = &((selector *)cursor)->input;
    const sdbs_stage *stage = cursor->reading.stage;
    if (!input->reading.stage)
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
    int64_t count = sdbs_min(want, sdbs_feed_fill(input, context, 1, want));
    int64_t *positions = sdbs_positions_new(context, count);
    if (!positions)
        return SDBS_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        positions[i] = input->position + i;
    int64_t first = out->count, kept = first;
    sdbs_code code = sdbs_feed_move(input, context, count, out);
    if (!code)
        code = sdbs_apply(context, stage, 0, positions, out, first);
    free(positions);
    for (int64_t i = first; i < out->count; i++) {
        if (!sdbs_row_is_hole(&out->rows[i]))
            out->rows[kept++] = out->rows[i];
    }
    out->count = kept;
    return code ? code : sdbs_feed_status(input, context);
}

const sdbs_cursor_type sdbs_filter_cursor = {sizeof(selector), filter_next, close_selector};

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
    const sdbs_shard *shard = &self->base.reading.stage->shard;
    int64_t position = self->input.position;
    sdbs_row *row = sdbs_feed_pop(&self->input, 1);
    sdbs_code code = SDBS_OK;
    if (sdbs_shard_may_pad_with(shard, position))
        code = sdbs_block_take(&self->spares, row, 1, context->error);
    else if (sdbs_shard_round_of(shard, position) >= 0)
        code = sdbs_block_take(&self->own.rows, row, 1, context->error);
    return code;
}

/* How many of the rows dealt so far are yielded however the input goes on. */
static int64_t count_certain(const dealer *self) {
    sdbs_shard shard = self->base.reading.stage->shard;
    if (shard.remainder == SDBS_PAD)
        shard.remainder = SDBS_KEEP;
    return sdbs_shard_length(&shard, self->input.position);
}

/* Drops what the last round does not yield, or adds what it lacks. */
static sdbs_code settle(dealer *self, sdbs_context *context) {
    const sdbs_shard *shard = &self->base.reading.stage->shard;
    sdbs_feed *own = &self->own;
    int64_t total = self->input.position, length = sdbs_shard_length(shard, total);
    sdbs_block_truncate(&own->rows, own->head + self->certain - own->position);
    if (length == self->certain)
        return SDBS_OK;
    int64_t groups = sdbs_shard_groups(shard, total);
    int64_t group = sdbs_shard_group(shard, groups, sdbs_shard_rounds(shard, groups) - 1);
    sdbs_code code = sdbs_block_take(&own->rows, self->spares.rows + group * shard->unit,
                                     length - self->certain, context->error);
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
        sdbs_feed_narrow(input, &cursor->reading, stage, 0);
        input->reading.prefetch = sdbs_multiply_capped(input->reading.prefetch, stage->shard.count);
    }
    sdbs_code code = SDBS_OK;
    if (own->position == self->certain && !own->end) {
        sdbs_feed_compact(own);
        bool resuming = input->position / stage->shard.unit < stage->shard.offset;
        int64_t step = resuming ? DISCARD_STEP : sdbs_multiply_capped(want, stage->shard.count);
        for (int64_t left = sdbs_feed_fill(input, context, 1, sdbs_min(step, DISCARD_STEP));
             left > 0 && !code; left--)
            code = deal_row(self, context);
        self->certain = count_certain(self);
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

const sdbs_cursor_type sdbs_shard_cursor = {sizeof(dealer), shard_next, close_dealer};
