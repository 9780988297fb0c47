/* Takes turns among its inputs, in the shares of their weights. An input's kth turn takes its kth
 * row, and one that runs out starts again as under `repeat`. */
#include <stdlib.h>

#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"
#include "core/sequences/turns.h"

/* Values of `until` that are not a length. */
enum { UNTIL_FIRST = -1, UNTIL_ALL = -2, ENDLESS = -3 };

/* Rows of this size are worth making one at a time, in their place in the batch. */
#define LARGE_ROW_BYTES 2048
#define READ_AT_ONCE 64

typedef struct mix {
    sdbs_memory weights; /* int64, one for each input */
    uint64_t seed;
    int64_t until;
    sdbs_turns turns;
    bool large_rows;
} mix;

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){.randomness = SDBS_NOT_RANDOM,
                         .origins = SDBS_MAKES_ORIGINS,
                         .effort = SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE};
}

static sdbs_code fail_empty(const sdbs_stage *stage, int input, sdbs_error *error) {
    return sdbs_fail(error, SDBS_INVALID,
                     "input %d of mix, which ends with %s, is empty, so it cannot have its share: "
                     "give it the weight 0, or leave it out",
                     input, stage->inputs[input]->name);
}

static void free_turns(void *turns) {
    sdbs_turns_free(turns);
}

static sdbs_code check_inputs(sdbs_stage *stage, sdbs_error *error) {
    mix *self = stage->own;
    bool all_endless = true;
    self->large_rows = true;
    for (int i = 0; i < self->turns.count; i++) {
        int number = self->turns.inputs[i];
        const sdbs_stage *input = stage->inputs[number];
        if (input->counted && !input->unsized && !input->length)
            return fail_empty(stage, number, error);
        if (input->endless && self->until == UNTIL_ALL)
            return sdbs_fail(error, SDBS_INVALID,
                             "input %d of mix is endless, so until=\"all\" would never be met: "
                             "give until a length, or None",
                             number);
        all_endless &= input->endless;
        self->large_rows &= input->row_bytes >= LARGE_ROW_BYTES && !input->calls_host;
    }
    stage->endless = self->until == ENDLESS || (self->until == UNTIL_FIRST && all_endless);
    return SDBS_OK;
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    mix *self = stage->own;
    if (self->weights.bytes != stage->input_count * INT64_C(8))
        return sdbs_fail(error, SDBS_INVALID, "mix needs one weight for each input");
    if (!sdbs_keep(&stage->keeper, free_turns, &self->turns))
        return sdbs_fail_memory(error);
    if (sdbs_turns_init(&self->turns, self->weights.data, stage->input_count, self->seed, error) ||
        check_inputs(stage, error))
        return error->code;
    stage->length = stage->endless ? SDBS_TURNS_END : sdbs_min(self->until, SDBS_TURNS_END);
    if (stage->length >= 0)
        return SDBS_OK;
    bool all = self->until == UNTIL_ALL;
    stage->length = all || !stage->counted || stage->unsized ? 0 : SDBS_TURNS_END;
    for (int i = 0; i < self->turns.count && stage->counted && !stage->unsized; i++) {
        int number = self->turns.inputs[i];
        int64_t end = sdbs_turns_find(&self->turns, number, stage->inputs[number]->length - all);
        stage->length = all ? sdbs_max(stage->length, end + 1) : sdbs_min(stage->length, end);
    }
    return stage->length < SDBS_TURNS_END ? SDBS_OK : sdbs_too_long(stage, error);
}

/* Tells apart the origins of each repetition of each input. */
static uint64_t origin_in(const sdbs_stage *stage, int input, int64_t repetition, uint64_t origin) {
    uint64_t part = (uint64_t)repetition * (uint64_t)stage->input_count + (uint64_t)input;
    return sdbs_in_part(stage, (int64_t)part, origin);
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const mix *self = stage->own;
    sdbs_pick *picks = reallocarray(NULL, (size_t)count, sizeof *picks + sizeof(int));
    if (!picks)
        return sdbs_fail_memory(context->error);
    int *inputs = (int *)(picks + count);
    int64_t *repetitions = positions, first = out->count, start = sdbs_now();
    sdbs_turn_block block;
    block.number = -1;
    for (int64_t i = 0; i < count; i++) {
        int place = sdbs_turns_seek(&self->turns, positions[i], &block);
        const sdbs_stage *input = stage->inputs[inputs[i] = block.inputs[place]];
        int64_t turn = block.turns[place];
        repetitions[i] = turn < input->length ? 0 : turn / input->length;
        picks[i] = (sdbs_pick){input, sdbs_in_part(stage, repetitions[i], epoch_key),
                               turn - repetitions[i] * input->length};
    }
    sdbs_context_charge(context, stage, count, start);
    sdbs_code code = SDBS_OK;
    if (self->large_rows && out->landing) {
        for (int64_t i = 0; i < count && !code; i++)
            code =
                sdbs_eval(context, picks[i].input, picks[i].epoch_key, &picks[i].position, 1, out);
    } else {
        code = sdbs_eval_picks(context, picks, count, out);
    }
    for (int64_t i = 0; i < out->count - first; i++) {
        sdbs_row *row = &out->rows[first + i];
        row->origin = origin_in(stage, inputs[i], repetitions[i], row->origin);
    }
    free(picks);
    return code;
}

typedef struct lane {
    sdbs_feed feed;
    int64_t repetition;
    bool seen_whole;
} lane;

typedef struct mixer {
    sdbs_cursor base;
    lane *lanes;
    int unseen; /* lanes that have a weight, and have not been seen whole */
    int64_t position;
    sdbs_turn_block block;
} mixer;

static void aim(mixer *self, int input) {
    const sdbs_reading *reading = &self->base.reading;
    lane *own = &self->lanes[input];
    sdbs_feed_aim(&own->feed, reading, reading->stage->inputs[input]);
    own->feed.reading.epoch_key = sdbs_in_part(reading->stage, own->repetition, reading->epoch_key);
}

/* Waits for the input's next row, starting it again if it has run out. */
static sdbs_code await_row(mixer *self, sdbs_context *context, int input) {
    const sdbs_stage *stage = self->base.reading.stage;
    lane *own = &self->lanes[input];
    while (!sdbs_feed_fill(&own->feed, context, 1, READ_AT_ONCE)) {
        sdbs_code code = sdbs_feed_status(&own->feed, context);
        if (code == SDBS_END && !own->feed.position)
            return fail_empty(stage, input, context->error);
        if (code != SDBS_END || ((const mix *)stage->own)->until == UNTIL_FIRST)
            return code;
        sdbs_feed_close(&own->feed);
        own->repetition++;
        aim(self, input);
    }
    return SDBS_OK;
}

static sdbs_code take_turn(mixer *self, sdbs_context *context, int input, sdbs_block *out) {
    const sdbs_stage *stage = self->base.reading.stage;
    lane *own = &self->lanes[input];
    sdbs_code code = await_row(self, context, input);
    if (code || (code = sdbs_block_take(out, sdbs_feed_pop(&own->feed, 1), 1, context->error)))
        return code;
    sdbs_row *row = &out->rows[out->count - 1];
    row->origin = origin_in(stage, input, own->repetition, row->origin);
    self->position++;
    /* Looking one row ahead makes a stream end where indexed data would. */
    if (((const mix *)stage->own)->until == UNTIL_ALL && !own->seen_whole &&
        !sdbs_feed_fill(&own->feed, context, 1, READ_AT_ONCE) && own->feed.end == SDBS_END) {
        own->seen_whole = true;
        self->unseen--;
    }
    return SDBS_OK;
}

static sdbs_code mixer_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                            sdbs_block *out) {
    mixer *self = (mixer *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    const mix *own = stage->own;
    if (!self->lanes) {
        if (!(self->lanes = calloc((size_t)stage->input_count, sizeof(lane))))
            return sdbs_fail_memory(context->error);
        for (int i = 0; i < stage->input_count; i++)
            aim(self, i);
        self->unseen = own->turns.count;
        self->block.number = -1;
    }
    sdbs_code code = SDBS_OK;
    for (int64_t taken = 0; taken < want && !code; taken++) {
        if (self->position == own->until || !self->unseen)
            return SDBS_END;
        int input = self->block.inputs[sdbs_turns_seek(&own->turns, self->position, &self->block)];
        if (taken && !sdbs_feed_waiting(&self->lanes[input].feed))
            break;
        code = take_turn(self, context, input, out);
    }
    return code;
}

static void mixer_close(sdbs_cursor *cursor) {
    mixer *self = (mixer *)cursor;
    for (int i = 0; self->lanes && i < cursor->reading.stage->input_count; i++)
        sdbs_feed_close(&self->lanes[i].feed);
    free(self->lanes);
    free(self);
}

const sdbs_op sdbs_mix_op = {
    .name = "mix",
    .arity = SDBS_MANY_INPUTS,
    .parameters = (const sdbs_parameter[]){SDBS_PARAMETER(MEMORY, mix, weights),
                                           SDBS_PARAMETER(SEED, mix, seed),
                                           SDBS_PARAMETER(INTEGER, mix, until),
                                           {0}},
    .size = sizeof(mix),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &(const sdbs_cursor_type){sizeof(mixer), mixer_next, mixer_close},
    .move_shard = sdbs_shard_stays,
};
