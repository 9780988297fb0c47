/* remote: a stream from a subgraph that other processes run. It never reads its own input.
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
    void *function;  /* connects */
    int64_t readers; /* how many get an element of each round; 0 if the order is not fixed */
    bool shared;     /* its input must be the same in other processes */
} remote;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, remote, function),
    SDBS_PARAMETER(INTEGER, remote, readers),
    SDBS_PARAMETER(FLAG, remote, shared),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_USER_CODE, .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    int64_t readers = ((const remote *)stage->own)->readers;
    stage->indexed = false;
    stage->counted &= readers > 0;
    stage->length /= sdbs_max(readers, 1);
    return SDBS_OK;
}

static bool move_shard(const sdbs_stage *stage, sdbs_shard *shard) {
    (void)shard;
    const remote *own = stage->own;
    return own->readers && !own->shared;
}

typedef struct receiver {
    sdbs_cursor base;
    sdbs_row iterator; /* a hole until it is connected */
    sdbs_feed arrived;
} receiver;

static sdbs_code pass_over(receiver *self, sdbs_context *context) {
    const sdbs_reading *reading = &self->base.reading;
    sdbs_block *rows = &self->arrived.rows;
    int64_t position = self->arrived.position;
    int64_t most = sdbs_min(HOLES_AT_ONCE, reading->stage->length - position);
    sdbs_code code = sdbs_block_reserve(rows, most, context->error);
    while (!code && rows->count < most && !sdbs_demanded(reading->demand, position + rows->count))
        rows->rows[rows->count++] = (sdbs_row){0};
    return code;
}

static sdbs_code receive(receiver *self, sdbs_context *context) {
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
        sdbs_remote_epoch epoch = {context->pass->options.epoch, reading->epoch_key,
                                   arrived->position, stage->inputs[0]->length,
                                   stage->random_before};
        code = functions->connect(((const remote *)stage->own)->function, &epoch,
                                  &self->iterator.handle, context->error);
    }
    if (!code)
        code = functions->read_remote(stage, self->iterator.handle, arrived->position,
                                      &arrived->rows, context->error);
    sdbs_context_charge(context, stage, arrived->rows.count, start);
    return code;
}

static sdbs_code remote_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                             sdbs_block *out) {
    receiver *self = (receiver *)cursor;
    sdbs_feed *arrived = &self->arrived;
    sdbs_code code = sdbs_feed_waiting(arrived) ? SDBS_OK : receive(self, context);
    return code ? code
                : sdbs_feed_move(arrived, context, sdbs_min(want, sdbs_feed_waiting(arrived)), out);
}

static void close_remote(sdbs_cursor *cursor) {
    receiver *self = (receiver *)cursor;
    sdbs_row_clear(&self->iterator);
    sdbs_feed_close(&self->arrived);
    free(self);
}

static const sdbs_cursor_type remote_cursor = {sizeof(receiver), remote_next, close_remote};

const sdbs_op sdbs_remote_op = {
    .name = "remote",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(remote),
    .traits = traits,
    .measure = measure,
    .eval = sdbs_never_indexed,
    .cursor = &remote_cursor,
    .move_shard = move_shard,
};
