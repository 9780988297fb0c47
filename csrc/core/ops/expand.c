/* expand: a stream of what the host's iterators yield, for a generator, a flat_map, an unbatch or a
 * reader.
 *
 * Each lane reads one iterator, and lanes take turns of one row. A lane whose iterator ends loses
 * its turn, and opens the next input element at its next one.
 *
 * With several lanes of files, other threads read each file one step ahead. Elements are opened in
 * their own order, whichever lane gets them, so the next files are begun before their turn too. */
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/run/excuse.h"
#include "core/run/pass.h"
#include "core/run/read_ahead.h"

/* Rows in hand are passed on after so long, in case the iterator has become slow. */
#define PATIENCE (4 * SDBS_MILLISECOND)
/* The most threads that read ahead, and the most files that are open before their turn. */
#define MOST_AHEAD 32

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
    bool open;
    sdbs_row iterator;         /* only its origin, if it is read ahead */
    sdbs_iteration *iteration; /* if it is */
    sdbs_block rows;
    int64_t head;
    int64_t numbered;
} lane;

typedef struct expander {
    sdbs_cursor base;
    sdbs_feed input;
    sdbs_read_ahead *ahead; /* or NULL */
    lane *lanes;
    int64_t current;
    int64_t open_lanes;
    int64_t position;
} expander;

static const expand *own_of(const expander *self) {
    return self->base.reading.stage->own;
}

static int64_t files_ahead(const expander *self) {
    return sdbs_min(own_of(self)->lanes, MOST_AHEAD);
}

static sdbs_code set_up(expander *self, sdbs_context *context) {
    const sdbs_stage *stage = self->base.reading.stage;
    const expand *own = own_of(self);
    if (!(self->lanes = calloc((size_t)own->lanes, sizeof(lane))))
        return sdbs_fail_memory(context->error);
    if (!stage->input_count) {
        self->input.end = SDBS_END;
        return sdbs_block_take(&self->input.rows, &(sdbs_row){0}, 1, context->error);
    }
    sdbs_feed_aim(&self->input, &self->base.reading, stage->inputs[0]);
    bool threads = context->pass && context->pass->options.threads;
    return threads && own->chunked && own->lanes > 1
               ? sdbs_read_ahead_new(context, stage, (int)files_ahead(self), &self->ahead)
               : SDBS_OK;
}

/* Points `row` at the next input row, which it replaces by an iterator. */
static sdbs_code open_next(expander *self, sdbs_row **row, sdbs_error *error) {
    const sdbs_stage *stage = self->base.reading.stage;
    int64_t position = self->input.position;
    *row = sdbs_feed_pop(&self->input, 1);
    sdbs_host_enter();
    return stage->plan->functions->open(stage, own_of(self)->function, *row, position, 0, error);
}

/* Keeps enough files begun for the idle lanes and for those that end next. */
static sdbs_code open_ahead(expander *self, sdbs_context *context) {
    /* A user's stream of paths is waited for only when a lane needs one. */
    const sdbs_stage *paths = self->input.reading.stage;
    bool prompt = paths->indexed || !paths->calls_user;
    sdbs_code code = SDBS_OK;
    while (!code && sdbs_read_ahead_unclaimed(self->ahead) < files_ahead(self) &&
           sdbs_feed_fill(&self->input, context, prompt, files_ahead(self))) {
        sdbs_error failure = {0};
        sdbs_row *iterator;
        (void)open_next(self, &iterator, &failure);
        code = sdbs_read_ahead_add(self->ahead, iterator, &failure, context->error);
    }
    return code;
}

static bool has_input(const expander *self) {
    return self->ahead ? sdbs_read_ahead_unclaimed(self->ahead) : sdbs_feed_waiting(&self->input);
}

/* Closes a lane whose iterator has ended with `code`, which is SDBS_END or a failure. An excused
 * failure costs the rest of that iterator. A source has no other to go on with, so it fails. */
static sdbs_code end_lane(expander *self, lane *lane, sdbs_context *context, sdbs_code code) {
    const sdbs_stage *stage = self->base.reading.stage;
    if (code != SDBS_END && stage->input_count)
        code = sdbs_excuse(context, stage, sdbs_max(self->position, self->input.position - 1));
    if (code && code != SDBS_END)
        return code;
    sdbs_row_clear(&lane->iterator);
    lane->open = false;
    self->open_lanes--;
    return SDBS_OK;
}

static sdbs_code open_lane(expander *self, lane *lane, sdbs_context *context) {
    lane->open = true;
    lane->numbered = 0;
    self->open_lanes++;
    if (self->ahead) {
        lane->iteration = sdbs_read_ahead_claim(self->ahead, &lane->iterator.origin);
        return open_ahead(self, context);
    }
    sdbs_row *row;
    sdbs_code code = open_next(self, &row, context->error);
    lane->iterator = *row;
    *row = (sdbs_row){0};
    return code ? end_lane(self, lane, context, code) : SDBS_OK;
}

static sdbs_code read_lane(expander *self, lane *lane, sdbs_context *context) {
    const sdbs_stage *stage = self->base.reading.stage;
    lane->head = lane->rows.count = 0;
    sdbs_code code;
    if (self->ahead) {
        code = sdbs_read_ahead_take(self->ahead, lane->iteration, context, self->position,
                                    &lane->rows);
    } else {
        sdbs_host_enter();
        const sdbs_functions *functions = context->plan->functions;
        sdbs_read_call *read = own_of(self)->chunked ? functions->read_chunk : functions->read_one;
        code = read(stage, lane->iterator.handle, self->position, &lane->rows, context->error);
    }
    sdbs_mark_expanded(stage, lane->iterator.origin, lane->numbered, lane->rows);
    lane->numbered += lane->rows.count;
    return code ? end_lane(self, lane, context, code) : SDBS_OK;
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
        } else if (lane->open) {
            code = read_lane(self, lane, context);
            if (lane->open)
                continue;
        } else if (has_input(self)) {
            code = open_lane(self, lane, context);
            if (lane->open)
                continue;
        } else if (self->input.end != SDBS_END || self->open_lanes == 0) {
            return sdbs_feed_status(&self->input, context);
        }
        self->current = self->current + 1 == lane_count ? 0 : self->current + 1;
    }
    return code;
}

static sdbs_code next_with_threads(expander *self, sdbs_context *context, int64_t want,
                                   sdbs_block *out) {
    if (!self->lanes[self->current].open && !has_input(self))
        sdbs_feed_fill(&self->input, context, 1, files_ahead(self));
    int64_t start = sdbs_now(), first = out->count;
    sdbs_code code = open_ahead(self, context);
    if (!code)
        code = take_turns(self, context, sdbs_add_capped(first, want), out);
    /* Whoever reads a file charges the stage for the time. */
    context->busy += sdbs_now() - start;
    sdbs_context_count(self->base.reading.stage, out->count - first);
    return code;
}

static sdbs_code expand_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                             sdbs_block *out) {
    expander *self = (expander *)cursor;
    sdbs_code code = self->lanes ? SDBS_OK : set_up(self, context);
    if (code)
        return code;
    if (self->ahead)
        return next_with_threads(self, context, want, out);
    if (!self->lanes[self->current].open) {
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
    sdbs_read_ahead_close(self->ahead);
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
