#include "core/run/cursor.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/numbers.h"
#include "core/plan/keys.h"
#include "core/run/reader.h"

static sdbs_code refuse(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    (void)want, (void)out;
    return sdbs_fail(context->error, SDBS_INVALID, "%s needs indexed data, not a stream",
                     cursor->reading.stage->name);
}

const sdbs_cursor_type sdbs_never_a_stream = {sizeof(sdbs_fed_cursor), refuse,
                                              sdbs_fed_cursor_close};

static sdbs_code open_feed(sdbs_feed *feed, sdbs_context *context) {
    const sdbs_stage *stage = feed->reading.stage;
    const sdbs_cursor_type *type = stage->indexed ? NULL : stage->op->cursor;
    if (!type || (stage->traits.one_thread && !feed->serial))
        return sdbs_reader_open(context->pass, &feed->reading, 0, INT64_MAX, &feed->cursor,
                                context->error);
    if (!(feed->cursor = calloc(1, type->size)))
        return sdbs_fail_memory(context->error);
    *feed->cursor = (sdbs_cursor){type, feed->reading};
    return SDBS_OK;
}

static void close_cursor(sdbs_feed *feed) {
    if (feed->cursor)
        feed->cursor->type->close(feed->cursor);
    feed->cursor = NULL;
}

void sdbs_feed_aim(sdbs_feed *feed, const sdbs_reading *outer, const sdbs_stage *input) {
    feed->reading = (sdbs_reading){input, outer->epoch_key, NULL, outer->prefetch};
}

void sdbs_feed_narrow(sdbs_feed *feed, const sdbs_reading *outer, sdbs_demand link) {
    feed->narrowed = true;
    feed->link = link;
    feed->link.outer = outer->demand;
    bool discards = link.shift < 0 || link.follow;
    feed->reading.demand = discards || outer->demand ? &feed->link : NULL;
}

void sdbs_feed_compact(sdbs_feed *feed) {
    int64_t waiting = sdbs_feed_waiting(feed);
    feed->rows.count = feed->head;
    sdbs_block_truncate(&feed->rows, 0);
    if (waiting && feed->head)
        memmove(feed->rows.rows, feed->rows.rows + feed->head, (size_t)waiting * sizeof(sdbs_row));
    feed->rows.count = waiting;
    feed->head = 0;
}

int64_t sdbs_feed_fill(sdbs_feed *feed, sdbs_context *context, int64_t least, int64_t want) {
    if (feed->end || sdbs_feed_waiting(feed) >= least)
        return sdbs_feed_waiting(feed);
    sdbs_feed_compact(feed);
    sdbs_error *outer_error = context->error;
    context->error = &feed->error;
    if (!feed->cursor)
        feed->end = open_feed(feed, context);
    while (!feed->end && feed->rows.count < least && !(feed->end = sdbs_context_check(context))) {
        int64_t missing = sdbs_max(least, want) - feed->rows.count, first = feed->rows.count;
        feed->end = feed->cursor->type->next(feed->cursor, context, missing, &feed->rows);
        if (feed->reading.stage->excuser && !feed->narrowed)
            sdbs_block_drop_holes(&feed->rows, first);
    }
    context->error = outer_error;
    if (feed->end)
        close_cursor(feed);
    return feed->rows.count;
}

sdbs_code sdbs_feed_move(sdbs_feed *feed, sdbs_context *context, int64_t count, sdbs_block *out) {
    if (count && count == feed->rows.count && out->count == 0) {
        sdbs_block all = feed->rows;
        feed->rows = *out;
        *out = all;
        feed->position += count;
        return SDBS_OK;
    }
    return count ? sdbs_block_take(out, sdbs_feed_pop(feed, count), count, context->error)
                 : SDBS_OK;
}

sdbs_code sdbs_feed_status(sdbs_feed *feed, sdbs_context *context) {
    if (sdbs_feed_waiting(feed))
        return SDBS_OK;
    if (feed->error.code)
        sdbs_error_move(context->error, &feed->error);
    return feed->end;
}

void sdbs_feed_close(sdbs_feed *feed) {
    close_cursor(feed);
    sdbs_block_free(&feed->rows);
    sdbs_error_clear(&feed->error);
    *feed = (sdbs_feed){0};
}

void sdbs_fed_cursor_close(sdbs_cursor *cursor) {
    sdbs_feed_close(&((sdbs_fed_cursor *)cursor)->input);
    free(cursor);
}

sdbs_code sdbs_slice_next(sdbs_cursor *cursor, sdbs_context *context, int64_t start, int64_t stop,
                          sdbs_follow *follow, int64_t want, sdbs_block *out) {
    sdbs_feed *input = &((sdbs_fed_cursor *)cursor)->input;
    const sdbs_stage *stage = cursor->reading.stage;
    if (!input->reading.stage) {
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
        sdbs_feed_narrow(input, &cursor->reading,
                         (sdbs_demand){.shift = -start, .follow = follow, .stage = stage});
    }
    if (input->position < start) {
        int64_t step = sdbs_min(start - input->position, SDBS_DISCARD_STEP);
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

sdbs_code sdbs_chain_next(sdbs_chain *chain, sdbs_context *context, const sdbs_stage *input,
                          uint64_t epoch_key, int64_t want, sdbs_block *out) {
    const sdbs_reading *reading = &chain->fed.base.reading;
    sdbs_feed *feed = &chain->fed.input;
    if (!feed->reading.stage) {
        sdbs_feed_aim(feed, reading, input);
        sdbs_feed_narrow(feed, reading, (sdbs_demand){.shift = chain->part_start});
        feed->reading.epoch_key = epoch_key;
    }
    int64_t first = out->count;
    sdbs_code code =
        sdbs_feed_move(feed, context, sdbs_min(want, sdbs_feed_fill(feed, context, 1, want)), out);
    sdbs_mark_part(reading->stage, chain->part, out, first);
    if (code || (code = sdbs_feed_status(feed, context)) != SDBS_END)
        return code;
    chain->part++;
    chain->part_start += feed->position;
    sdbs_feed_close(feed);
    return SDBS_OK;
}
