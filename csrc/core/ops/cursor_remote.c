/* The cursor over a subgraph that other processes run. It never reads its own input.
 *
 * Where their order is fixed, the rows before the first that is demanded travel as holes, and the
 * others are asked to start there. */
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/run/pass.h"

#define HOLES_AT_ONCE 65536

typedef struct remote {
    sdbs_cursor base;
    sdbs_row iterator; /* a hole until it is connected */
    sdbs_feed arrived;
} remote;

static sdbs_code pass_over(remote *self, sdbs_context *context) {
    const sdbs_reading *reading = &self->base.reading;
    sdbs_block *rows = &self->arrived.rows;
    int64_t position = self->arrived.position;
    int64_t most = sdbs_min(HOLES_AT_ONCE, reading->stage->length - position);
    sdbs_code code = sdbs_block_reserve(rows, most, context->error);
    while (!code && rows->count < most && !sdbs_demanded(reading->demand, position + rows->count))
        rows->rows[rows->count++] = (sdbs_row){0};
    return code;
}

static sdbs_code receive(remote *self, sdbs_context *context) {
    const sdbs_reading *reading = &self->base.reading;
    const sdbs_stage *stage = reading->stage;
    const sdbs_functions *functions = context->plan->functions;
    sdbs_feed *arrived = &self->arrived;
    sdbs_code code = SDBS_OK;
    sdbs_feed_compact(arrived);
    if (!self->iterator.handle && stage->counted && reading->demand) {
        if (arrived->position == stage->length)
            return SDBS_END;
        code = pass_over(self, context);
        if (code || arrived->rows.count)
            return code;
    }
    sdbs_host_enter();
    int64_t start = sdbs_now();
    if (!self->iterator.handle) {
        sdbs_occasion occasion = {context->pass->options.epoch, reading->epoch_key,
                                  arrived->position, stage->inputs[0]->length,
                                  stage->random_before};
        code = functions->connect(stage, &occasion, &self->iterator.handle, context->error);
    }
    if (!code)
        code = functions->read(stage, self->iterator.handle, arrived->position, &arrived->rows,
                               context->error);
    sdbs_context_charge(context, stage, arrived->rows.count, start);
    return code;
}

static sdbs_code remote_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                             sdbs_block *out) {
    remote *self = (remote *)cursor;
    sdbs_feed *arrived = &self->arrived;
    sdbs_code code = sdbs_feed_waiting(arrived) ? SDBS_OK : receive(self, context);
    return code ? code
                : sdbs_feed_move(arrived, context, sdbs_min(want, sdbs_feed_waiting(arrived)), out);
}

static void close_remote(sdbs_cursor *cursor) {
    remote *self = (remote *)cursor;
    sdbs_row_clear(&self->iterator);
    sdbs_feed_close(&self->arrived);
    free(self);
}

const sdbs_cursor_type sdbs_remote_cursor = {sizeof(remote), remote_next, close_remote};
