/* expand: a stream of what the host's iterators yield, for a generator, a flat_map, an unbatch or a
 * reader.
 *
 * Each lane reads one iterator, and lanes take turns of one row. A lane whose iterator ends loses
 * its turn, and opens the next input element at its next one. */
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/run/cursor.h"

/* Rows in hand are passed on after so long, in case the iterator has become slow. */
#define PATIENCE (4 * SDBS_MILLISECOND)

typedef struct expand {
    void *function; /* makes an iterable of each element, or of nothing if there is no input */
    int64_t lanes;
    bool chunked; /* its iterators yield lists of rows */
    bool reads_files;
} expand;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, expand, function),
    SDBS_PARAMETER(INTEGER, expand, lanes),
    SDBS_PARAMETER(FLAG, expand, chunked),
    SDBS_PARAMETER(FLAG, expand, reads_files),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const expand *own = stage->own;
    /* A user's generator may hold a connection or a lock that belongs to its thread. */
    return (sdbs_traits){
        SDBS_NOT_RANDOM, SDBS_MAKES_ORIGINS, own->reads_files ? SDBS_HOST_WORK : SDBS_USER_CODE,
        own->reads_files ? SDBS_READS_FILES : SDBS_NO_ROLE, .one_thread = !own->chunked};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    stage->indexed = stage->counted = false;
    stage->row_bytes = 0;
    return SDBS_OK;
}

typedef struct lane {
    sdbs_row iterator; /* a hole if there is none */
    sdbs_block rows;
    int64_t head;
    int64_t numbered;
} lane;

typedef struct expander {
    sdbs_cursor base;
    sdbs_feed input;
    lane *lanes;
    int64_t current;
    int64_t open_lanes;
    int64_t position;
} expander;

static const expand *own_of(const expander *self) {
    return self->base.reading.stage->own;
}

static sdbs_code set_up(expander *self, sdbs_context *context) {
    const sdbs_stage *stage = self->base.reading.stage;
    if (!(self->lanes = calloc((size_t)own_of(self)->lanes, sizeof(lane))))
        return sdbs_fail_memory(context->error);
    if (stage->input_count) {
        sdbs_feed_aim(&self->input, &self->base.reading, stage->inputs[0]);
        return SDBS_OK;
    }
    self->input.end = SDBS_END;
    return sdbs_block_take(&self->input.rows, &(sdbs_row){0}, 1, context->error);
}

static sdbs_code open_lane(expander *self, lane *lane, sdbs_context *context) {
    int64_t position = self->input.position;
    sdbs_row *row = sdbs_feed_pop(&self->input, 1);
    sdbs_host_enter();
    sdbs_code code = context->plan->functions->open(
        self->base.reading.stage, own_of(self)->function, row, position, 0, context->error);
    if (!code) {
        lane->iterator = *row;
        lane->numbered = 0;
        *row = (sdbs_row){0};
        self->open_lanes++;
    }
    return code;
}

static sdbs_code read_lane(expander *self, lane *lane, sdbs_context *context) {
    const sdbs_stage *stage = self->base.reading.stage;
    lane->head = lane->rows.count = 0;
    sdbs_host_enter();
    const sdbs_functions *functions = context->plan->functions;
    sdbs_read_call *read = own_of(self)->chunked ? functions->read_chunk : functions->read_one;
    sdbs_code code =
        read(stage, lane->iterator.handle, self->position, &lane->rows, context->error);
    sdbs_mark_expanded(stage, lane->iterator.origin, lane->numbered, lane->rows);
    lane->numbered += lane->rows.count;
    if (code != SDBS_END)
        return code;
    sdbs_row_clear(&lane->iterator);
    self->open_lanes--;
    return SDBS_OK;
}

/* Runs turns until `out` has `goal` rows or the current lane needs an input that is not at hand. */
static sdbs_code take_turns(expander *self, sdbs_context *context, int64_t goal, sdbs_block *out) {
    int64_t lane_count = own_of(self)->lanes;
    int64_t deadline = sdbs_now_roughly() + PATIENCE;
    sdbs_code code = SDBS_OK;
    while (out->count < goal && !code) {
        lane *lane = &self->lanes[self->current];
        if (lane->head < lane->rows.count) {
            int64_t count =
                lane_count > 1 ? 1 : sdbs_min(lane->rows.count - lane->head, goal - out->count);
            if ((code = sdbs_block_take(out, lane->rows.rows + lane->head, count, context->error)))
                break;
            lane->head += count;
            self->position += count;
        } else if (sdbs_now_roughly() > deadline || (code = sdbs_context_check(context))) {
            break;
        } else if (lane->iterator.handle) {
            code = read_lane(self, lane, context);
            if (lane->iterator.handle)
                continue;
        } else if (sdbs_feed_waiting(&self->input)) {
            code = open_lane(self, lane, context);
            continue;
        } else if (self->input.end != SDBS_END || self->open_lanes == 0) {
            return sdbs_feed_status(&self->input, context);
        }
        self->current = self->current + 1 == lane_count ? 0 : self->current + 1;
    }
    return code;
}

static sdbs_code expand_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                             sdbs_block *out) {
    expander *self = (expander *)cursor;
    sdbs_code code = self->lanes ? SDBS_OK : set_up(self, context);
    if (code)
        return code;
    if (!self->lanes[self->current].iterator.handle) {
        /* As many elements as have so far made `want` rows. */
        int64_t fanout = sdbs_max(1, self->position / sdbs_max(1, self->input.position));
        sdbs_feed_fill(&self->input, context, 1, self->position ? want / fanout : 1);
    }
    sdbs_host_enter();
    int64_t start = sdbs_context_begin(context, cursor->reading.stage), first = out->count;
    code = take_turns(self, context, sdbs_add_capped(first, want), out);
    sdbs_context_charge(context, cursor->reading.stage, out->count - first, start);
    return code;
}

static void close_expander(sdbs_cursor *cursor) {
    expander *self = (expander *)cursor;
    for (int64_t i = 0; self->lanes && i < own_of(self)->lanes; i++) {
        sdbs_block_free(&self->lanes[i].rows);
        sdbs_row_clear(&self->lanes[i].iterator);
    }
    free(self->lanes);
    sdbs_feed_close(&self->input);
    free(self);
}

static const sdbs_cursor_type expand_cursor = {sizeof(expander), expand_next, close_expander};

const sdbs_op sdbs_expand_op = {
    .name = "expand",
    .arity = SDBS_AT_MOST_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(expand),
    .traits = traits,
    .measure = measure,
    .eval = sdbs_never_indexed,
    .cursor = &expand_cursor,
    .move_shard = sdbs_shard_stays,
};
