#include "core/run/reader.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/run/ring.h"
#include "core/run/work.h"

/* How often a waiting consumer looks at how the threads are doing. */
#define WATCH_INTERVAL (10 * SDBS_MILLISECOND)

typedef struct reader {
    sdbs_cursor base;
    sdbs_ring *ring;
    /* Of a consumer that may go solo: how many elements it last took, and when. */
    int64_t taken;
    int64_t taken_at;
} reader;

static bool is_consumer(const sdbs_context *context) {
    return !context->outer;
}

static bool may_help(const sdbs_ring *ring, const sdbs_context *context) {
    if (ring->resident)
        return false;
    return !is_consumer(context) || ring->pass->width == 0 ||
           (!ring->first && (ring->solo || !ring->segment.reading.stage->costly));
}

/* With only readers to run, threads take turns in the host, and each object changes cores twice. */
static bool may_go_solo(const sdbs_ring *ring) {
    const sdbs_stage *stage = ring->segment.reading.stage;
    return ring->root && !stage->indexed && !stage->calls_user;
}

/* Wakes whoever can make the job, and leaves the host. Unlocks meanwhile. */
static sdbs_code prepare_to_wait(sdbs_ring *ring, sdbs_context *context) {
    sdbs_pass *pass = ring->pass;
    if (ring->resident)
        sdbs_pool_announce(pass->pool);
    sdbs_offer_work(pass);
    int failure = sdbs_pool_unlock(pass->pool);
    sdbs_host_leave();
    if (is_consumer(context))
        sdbs_watch_pass(pass, true);
    sdbs_pool_lock(pass->pool);
    return failure && !pass->pool->threads.alive
               ? sdbs_fail_system(context->error, failure, "could not start a thread")
               : SDBS_OK;
}

/* Returns once the first job is done, or SDBS_END if there will be none. */
static sdbs_code await_first(sdbs_ring *ring, sdbs_context *context, int64_t want) {
    sdbs_pass *pass = ring->pass;
    sdbs_pool *pool = pass->pool;
    sdbs_probe *probe = is_consumer(context) ? pass->options.probe : NULL;
    sdbs_waiter waiter = {.deadline = SDBS_NEVER};
    sdbs_code code = SDBS_OK;
    int64_t prepared_until = 0;
    while (!code && !(ring->first && ring->first->done)) {
        if (sdbs_context_cancelled(context) || pass->cancelled)
            return sdbs_fail(context->error, SDBS_CLOSED, "the loader was closed");
        if (!ring->first && sdbs_ring_finished(ring))
            return ring->starved ? sdbs_fail_memory(context->error) : SDBS_END;
        if (may_help(ring, context) && sdbs_ring_can_start(ring)) {
            /* Without threads, nothing runs that was not asked for. */
            sdbs_ring_advance(ring, context, pass->width ? INT64_MAX : want);
            prepared_until = 0;
        } else if (sdbs_now() >= prepared_until) {
            code = prepare_to_wait(ring, context);
            prepared_until = sdbs_now() + WATCH_INTERVAL;
        } else {
            SDBS_ASSERT(!sdbs_pool_owes_wakes(pool));
            code = sdbs_probe_wait(probe, &waiter, &pool->changed, &pool->threads.lock,
                                   context->error);
        }
    }
    return code;
}

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    reader *self = (reader *)cursor;
    sdbs_ring *ring = self->ring;
    sdbs_pool *pool = ring->pass->pool;
    sdbs_pool_lock(pool);
    if (self->taken)
        ring->solo = sdbs_pace_outruns_threads(sdbs_ring_pace(ring), self->taken,
                                               sdbs_now() - self->taken_at);
    ring->awaited = true;
    sdbs_code code = await_first(ring, context, want);
    ring->awaited = false;
    sdbs_job *due = ring->first;
    sdbs_pool_unlock(pool);
    if (code)
        return code;

    int64_t left = due->rows.count - due->read, count = sdbs_min(want, left);
    if (count && (code = sdbs_block_take(out, due->rows.rows + due->read, count, context->error)))
        return code;
    if (count == left) {
        code = due->code;
        if (due->error.code)
            sdbs_error_move(context->error, &due->error);
    }
    /* Before the threads get room, so that their number is that of the wait. */
    if (is_consumer(context))
        sdbs_watch_pass(ring->pass, false);
    sdbs_pool_lock(pool);
    sdbs_ring_consume(ring, count);
    sdbs_pool_unlock(pool);
    if (may_go_solo(ring)) {
        sdbs_host_enter(); /* a wait for the host is not the consumer's work */
        self->taken = count;
        self->taken_at = sdbs_now();
    }
    return code;
}

static void close_reader(sdbs_cursor *cursor) {
    sdbs_ring_close(((reader *)cursor)->ring);
    free(cursor);
}

sdbs_code sdbs_reader_open(sdbs_pass *pass, const sdbs_reading *reading, int64_t start,
                           int64_t stop, sdbs_cursor **out, sdbs_error *error) {
    static const sdbs_cursor_type type = {sizeof(reader), next, close_reader};
    reader *self = calloc(1, sizeof *self);
    if (!self)
        return sdbs_fail_memory(error);
    self->base.type = &type;
    sdbs_code code = sdbs_ring_open(pass, reading, start, stop, &self->ring, error);
    if (code)
        free(self);
    else
        *out = &self->base;
    return code;
}
