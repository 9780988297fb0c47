/* A stream of what the user's function yields, given an iterator over the input. */
#include "core/ops/apply.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/process.h"
#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/run/pass.h"

/* Rows in hand are passed on after so long, in case the function has become slow. */
#define PATIENCE (4 * SDBS_MILLISECOND)
#define MOST_READ_AT_ONCE 256

typedef struct apply {
    void *function;
    const sdbs_tap_host *tap_host;
} apply;

struct sdbs_tap {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int references;
    unsigned generation;
    bool closed;
    bool shutting;         /* the stage waits to stop being read, so no new read may begin */
    bool pulling;          /* a thread is reading `input`, which is then its alone */
    sdbs_context *context; /* while the stage is being read */
    pthread_t reader;      /* whose that is */
    int64_t pulled_for;    /* nanoseconds that it has spent reading the input */
    sdbs_feed *input;
    const sdbs_tap_host *host;
};

typedef struct applier {
    sdbs_cursor base;
    sdbs_feed input;
    sdbs_tap *tap;
    sdbs_row iterator; /* over what the function returned */
    int64_t position;
} applier;

void sdbs_tap_release(sdbs_tap *tap) {
    if (tap->generation != sdbs_generation())
        return;
    sdbs_lock(&tap->lock);
    bool last = --tap->references == 0;
    sdbs_unlock(&tap->lock);
    if (!last)
        return;
    pthread_mutex_destroy(&tap->lock);
    pthread_cond_destroy(&tap->changed);
    free(tap);
}

static bool must_wait(const sdbs_tap *tap) {
    return !tap->closed && (tap->pulling || tap->shutting || !tap->context);
}

static sdbs_code begin_pull(sdbs_tap *tap, sdbs_error *error) {
    sdbs_code code = SDBS_OK;
    sdbs_lock(&tap->lock);
    if (must_wait(tap)) {
        sdbs_unlock(&tap->lock);
        sdbs_host_leave();
        sdbs_lock(&tap->lock);
    }
    for (sdbs_waiter waiter = {.deadline = SDBS_NEVER}; !code && must_wait(tap);)
        code = sdbs_wait(&waiter, &tap->changed, &tap->lock, error);
    code = !code && tap->closed ? SDBS_CLOSED : code;
    tap->pulling |= !code;
    sdbs_unlock(&tap->lock);
    return code;
}

static bool was_told_of_failure(const sdbs_feed *input) {
    return input->end > SDBS_END && !input->error.code;
}

/* A function that caught the failure would otherwise end the pass early, and quietly. */
static sdbs_code fail_again(sdbs_error *error) {
    return sdbs_fail(error, SDBS_INVALID,
                     "the function of apply() went on after its iterator raised, but no element "
                     "comes after a failure: to skip bad elements, call ignore_errors() before it");
}

static sdbs_code pull(sdbs_tap *tap, void **handle, sdbs_error *error) {
    /* Another thread may not nest in the reader's context, but it stops when that does. */
    sdbs_context *outer = tap->context, whole_pass = {.cancelled = &outer->pass->cancelled};
    bool is_reader = pthread_equal(tap->reader, pthread_self());
    sdbs_context own = {.plan = outer->plan,
                        .error = error,
                        .pass = outer->pass,
                        .buffers = outer->buffers,
                        .outer = is_reader ? outer : &whole_pass,
                        .cancelled = outer->cancelled};
    if (!sdbs_feed_waiting(tap->input)) {
        int64_t start = sdbs_now();
        sdbs_feed_fill(tap->input, &own, 1, sdbs_min(tap->input->position + 1, MOST_READ_AT_ONCE));
        if (is_reader) {
            tap->pulled_for += sdbs_now() - start;
            outer->busy += own.busy;
        }
    }
    if (!sdbs_feed_waiting(tap->input))
        return was_told_of_failure(tap->input) ? fail_again(error)
                                               : sdbs_feed_status(tap->input, &own);
    sdbs_row *row = sdbs_feed_pop(tap->input, 1);
    sdbs_host_enter();
    sdbs_code code = tap->host->box(row, handle, error);
    sdbs_row_clear(row);
    return code;
}

sdbs_code sdbs_tap_next(sdbs_tap *tap, void **handle, sdbs_error *error) {
    sdbs_code code = tap->generation == sdbs_generation() ? begin_pull(tap, error) : SDBS_CLOSED;
    if (code == SDBS_CLOSED && !error->code)
        return sdbs_fail(error, SDBS_CLOSED,
                         "the pass that gave this iterator to apply() has ended, or is another "
                         "process's");
    if (code)
        return code;
    code = pull(tap, handle, error);
    sdbs_lock(&tap->lock);
    tap->pulling = false;
    pthread_cond_broadcast(&tap->changed);
    sdbs_unlock(&tap->lock);
    return code;
}

static void open_tap(sdbs_tap *tap, sdbs_context *context) {
    sdbs_lock(&tap->lock);
    tap->context = context;
    tap->reader = pthread_self();
    tap->pulled_for = 0;
    pthread_cond_broadcast(&tap->changed);
    sdbs_unlock(&tap->lock);
}

/* A thread that is reading the input uses this thread's context, and so must finish first. */
static void shut_tap(sdbs_tap *tap) {
    sdbs_lock(&tap->lock);
    if (tap->pulling) {
        tap->shutting = true;
        sdbs_unlock(&tap->lock);
        sdbs_host_leave();
        sdbs_lock(&tap->lock);
    }
    while (tap->pulling)
        sdbs_sleep(&tap->changed, &tap->lock, SDBS_NEVER);
    tap->shutting = false;
    tap->context = NULL;
    sdbs_unlock(&tap->lock);
}

static sdbs_code make_tap(applier *self, sdbs_context *context) {
    const sdbs_reading *reading = &self->base.reading;
    sdbs_tap *tap = self->tap = calloc(1, sizeof *tap);
    if (!tap)
        return sdbs_fail_memory(context->error);
    *tap = (sdbs_tap){.lock = PTHREAD_MUTEX_INITIALIZER,
                      .references = 2,
                      .generation = sdbs_generation(),
                      .input = &self->input,
                      .host = ((const apply *)reading->stage->own)->tap_host};
    sdbs_condition_init(&tap->changed);
    sdbs_feed_aim(&self->input, reading, reading->stage->inputs[0]);
    /* Origins follow from the first element's, so that ranks with other shares draw otherwise. */
    if (sdbs_feed_fill(&self->input, context, 1, 1))
        self->iterator.origin = self->input.rows.rows[self->input.head].origin;
    sdbs_host_enter();
    return tap->host->wrap(tap, &self->iterator.handle, context->error);
}

static sdbs_code run_function(applier *self, sdbs_context *context, bool begins, int64_t want,
                              sdbs_block *out) {
    const sdbs_stage *stage = self->base.reading.stage;
    const sdbs_functions *functions = context->plan->functions;
    int64_t first = out->count, deadline = sdbs_now_roughly() + PATIENCE;
    sdbs_code code = begins ? functions->open(stage, ((const apply *)stage->own)->function,
                                              &self->iterator, 0, 0, context->error)
                            : SDBS_OK;
    while (!code && out->count - first < want && sdbs_now_roughly() <= deadline) {
        sdbs_host_enter();
        code = functions->read_one(stage, self->iterator.handle,
                                   self->position + out->count - first, out, context->error);
    }
    sdbs_block made = {.rows = out->rows + first, .count = out->count - first};
    sdbs_mark_expanded(stage, self->iterator.origin, self->position, made);
    self->position += made.count;
    return code;
}

static sdbs_code applier_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                              sdbs_block *out) {
    applier *self = (applier *)cursor;
    bool begins = !self->tap;
    if (begins && make_tap(self, context))
        return context->error->code;
    open_tap(self->tap, context);
    sdbs_host_enter();
    int64_t start = sdbs_now(), first = out->count;
    sdbs_code code = run_function(self, context, begins, want, out);
    shut_tap(self->tap);
    sdbs_context_charge(context, cursor->reading.stage, out->count - first,
                        start + self->tap->pulled_for);
    return code == SDBS_END && was_told_of_failure(&self->input) ? fail_again(context->error)
                                                                 : code;
}

static void applier_close(sdbs_cursor *cursor) {
    applier *self = (applier *)cursor;
    if (self->tap) {
        sdbs_lock(&self->tap->lock);
        self->tap->closed = true;
        pthread_cond_broadcast(&self->tap->changed);
        sdbs_unlock(&self->tap->lock);
        sdbs_tap_release(self->tap);
    }
    sdbs_row_clear(&self->iterator);
    sdbs_feed_close(&self->input);
    free(self);
}

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){.randomness = SDBS_NOT_RANDOM,
                         .origins = SDBS_MAKES_ORIGINS,
                         .effort = SDBS_USER_CODE,
                         .role = SDBS_NO_ROLE,
                         .one_thread = true};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    stage->indexed = stage->counted = false;
    stage->row_bytes = 0;
    return SDBS_OK;
}

const sdbs_op sdbs_apply_op = {
    .name = "apply",
    .arity = SDBS_ONE_INPUT,
    .parameters = (const sdbs_parameter[]){SDBS_PARAMETER(OBJECT, apply, function),
                                           SDBS_PARAMETER(POINTER, apply, tap_host),
                                           {0}},
    .size = sizeof(apply),
    .traits = traits,
    .measure = measure,
    .eval = sdbs_never_indexed,
    .cursor = &(const sdbs_cursor_type){sizeof(applier), applier_next, applier_close},
    .move_shard = sdbs_shard_stays,
};
