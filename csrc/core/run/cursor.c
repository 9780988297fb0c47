#include "core/run/cursor.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/numbers.h"
#include "core/run/ring.h"

/* NULL for the stages that a ring evaluates in parallel. */
static const sdbs_cursor_type *serial_type(const sdbs_stage *stage) {
    static const sdbs_cursor_type *const types[SDBS_OP_COUNT] = {
        [SDBS_OP_TAKE] = &sdbs_slice_cursor,        [SDBS_OP_SKIP] = &sdbs_slice_cursor,
        [SDBS_OP_HINT] = &sdbs_slice_cursor,        [SDBS_OP_SHARD] = &sdbs_shard_cursor,
        [SDBS_OP_FILTER] = &sdbs_filter_cursor,     [SDBS_OP_SHUFFLE] = &sdbs_shuffle_cursor,
        [SDBS_OP_CONCATENATE] = &sdbs_chain_cursor, [SDBS_OP_REPEAT] = &sdbs_chain_cursor,
        [SDBS_OP_ZIP] = &sdbs_zip_cursor,           [SDBS_OP_EXPAND] = &sdbs_expand_cursor,
        [SDBS_OP_REMOTE] = &sdbs_remote_cursor,
    };
    return stage->indexed ? NULL : types[stage->op];
}

static sdbs_code open_feed(sdbs_feed *feed, sdbs_context *context) {
    const sdbs_stage *stage = feed->reading.stage;
    const sdbs_cursor_type *type = serial_type(stage);
    if (!type || (stage->one_thread && !feed->serial))
        return sdbs_ring_open(context->pass, &feed->reading, 0, INT64_MAX, &feed->cursor,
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

void sdbs_feed_narrow(sdbs_feed *feed, const sdbs_reading *outer, const sdbs_stage *through,
                      int64_t shift) {
    feed->link = (sdbs_demand){outer->demand, through, shift};
    bool selects = shift < 0 || (through && through->op != SDBS_OP_BATCH);
    feed->reading.demand = selects || outer->demand ? &feed->link : NULL;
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
        int64_t missing = sdbs_max(least, want) - feed->rows.count;
        feed->end = feed->cursor->type->next(feed->cursor, context, missing, &feed->rows);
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
