#include "core/run/read_ahead.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/wait.h"
#include "core/run/calls.h"
#include "core/run/pass.h"

/* How often a wait looks for Ctrl-C and for a closed loader. */
#define WAIT_STEP (20 * SDBS_MILLISECOND)

typedef enum step_state { QUEUED, RUNNING, DONE } step_state;

struct sdbs_iteration {
    sdbs_row iterator;
    uint64_t origin;
    bool opened;
    /* Whoever set the state to RUNNING owns these, and once it is DONE the taker does. */
    sdbs_block rows;
    sdbs_code code;
    sdbs_error error;
    /* Under the lock. */
    step_state state;
    sdbs_iteration *next_queued;
    /* The taker's alone: all iterations, oldest first. */
    sdbs_iteration *older, *newer;
};

struct sdbs_read_ahead {
    sdbs_threads threads;
    pthread_cond_t step_done;
    sdbs_pass *pass;
    const sdbs_stage *stage;
    atomic_bool closed;
    sdbs_iteration *queue; /* under the lock */
    sdbs_iteration *newest, *first_unclaimed;
    int64_t unclaimed;
};

/* Under the lock. The queue is short, except while an interleave of many files starts. */
static sdbs_iteration **link_to(sdbs_read_ahead *self, const sdbs_iteration *iteration) {
    sdbs_iteration **link = &self->queue;
    while (*link != iteration)
        link = &(*link)->next_queued;
    return link;
}

static void enqueue(sdbs_read_ahead *self, sdbs_iteration *iteration) {
    sdbs_lock(&self->threads.lock);
    iteration->state = QUEUED;
    iteration->next_queued = NULL;
    *link_to(self, NULL) = iteration;
    sdbs_summons summons;
    bool picked = sdbs_threads_pick(&self->threads, &summons);
    sdbs_unlock(&self->threads.lock);
    /* If no thread can be started, the taker runs the step. */
    if (picked)
        (void)sdbs_threads_summon(&self->threads, summons);
}

/* Called and returns with the lock held, outside the host. */
static void run_step(sdbs_read_ahead *self, sdbs_iteration *iteration) {
    *link_to(self, iteration) = iteration->next_queued;
    iteration->state = RUNNING;
    sdbs_unlock(&self->threads.lock);
    sdbs_context context = {self->stage->plan, &iteration->error, .cancelled = &self->closed};
    sdbs_host_enter();
    int64_t start = sdbs_context_begin(&context, self->stage);
    do {
        iteration->code = context.plan->functions->read_chunk(
            self->stage, iteration->iterator.handle, SDBS_NO_POSITION, &iteration->rows,
            &iteration->error);
    } while (!iteration->code && !iteration->rows.count &&
             sdbs_threads_current() == &self->threads && !sdbs_context_cancelled(&context));
    sdbs_context_charge(&context, self->stage, 0, start);
    if (iteration->code)
        sdbs_row_clear(&iteration->iterator);
    sdbs_host_leave();
    sdbs_lock(&self->threads.lock);
    iteration->state = DONE;
    pthread_cond_signal(&self->step_done);
}

static bool step(void *owner, int64_t *wake_at) {
    (void)wake_at;
    sdbs_read_ahead *self = owner;
    if (!self->queue || self->closed)
        return false;
    run_step(self, self->queue);
    return true;
}

static void forget(sdbs_read_ahead *self, sdbs_iteration *iteration) {
    if (iteration->older)
        iteration->older->newer = iteration->newer;
    *(iteration->newer ? &iteration->newer->older : &self->newest) = iteration->older;
    sdbs_block_free(&iteration->rows);
    sdbs_row_clear(&iteration->iterator);
    sdbs_error_clear(&iteration->error);
    free(iteration);
}

/* These threads count as one more of the pool's, so that the pass and its plan outlive them. */
static void visit(sdbs_pass *pass) {
    sdbs_pool_lock(pass->pool);
    pass->visitors++;
    pass->pool->threads.alive++;
    sdbs_pool_unlock(pass->pool);
}

static void end_visit(sdbs_pass *pass) {
    sdbs_pool *pool = pass->pool;
    sdbs_pool_lock(pool);
    pass->visitors--;
    sdbs_pool_announce(pool);
    sdbs_pool_unlock(pool);
    sdbs_threads_leave(&pool->threads);
}

static void destroy(void *owner) {
    sdbs_read_ahead *self = owner;
    while (self->newest)
        forget(self, self->newest);
    pthread_cond_destroy(&self->step_done);
    end_visit(self->pass);
    free(self);
}

sdbs_code sdbs_read_ahead_new(sdbs_context *context, const sdbs_stage *stage, int threads,
                              sdbs_read_ahead **out) {
    static const sdbs_work work = {step, destroy};
    sdbs_read_ahead *self = *out = calloc(1, sizeof *self);
    if (!self)
        return sdbs_fail_memory(context->error);
    self->pass = context->pass;
    self->stage = stage;
    visit(self->pass);
    sdbs_condition_init(&self->step_done);
    sdbs_threads_init(&self->threads, "sdbs-read", threads, &work, self);
    return SDBS_OK;
}

sdbs_code sdbs_read_ahead_add(sdbs_read_ahead *self, sdbs_row *iterator, sdbs_error *failure,
                              sdbs_error *error) {
    sdbs_iteration *iteration = calloc(1, sizeof *iteration);
    if (!iteration) {
        sdbs_error_clear(failure);
        return sdbs_fail_memory(error);
    }
    iteration->older = self->newest;
    if (self->newest)
        self->newest->newer = iteration;
    self->newest = iteration;
    if (self->unclaimed++ == 0)
        self->first_unclaimed = iteration;
    if (failure->code) {
        iteration->code = sdbs_error_move(&iteration->error, failure);
        iteration->state = DONE;
        return SDBS_OK;
    }
    iteration->opened = true;
    iteration->origin = iterator->origin;
    iteration->iterator = *iterator;
    *iterator = (sdbs_row){0};
    enqueue(self, iteration);
    return SDBS_OK;
}

int64_t sdbs_read_ahead_unclaimed(const sdbs_read_ahead *self) {
    return self->unclaimed;
}

sdbs_iteration *sdbs_read_ahead_claim(sdbs_read_ahead *self, uint64_t *origin) {
    sdbs_iteration *iteration = self->first_unclaimed;
    self->first_unclaimed = iteration->newer;
    self->unclaimed--;
    *origin = iteration->origin;
    return iteration;
}

static sdbs_code await_step(sdbs_read_ahead *self, sdbs_iteration *iteration,
                            sdbs_context *context) {
    sdbs_lock(&self->threads.lock);
    bool done = iteration->state == DONE;
    sdbs_unlock(&self->threads.lock);
    sdbs_code code = SDBS_OK;
    while (!done && !(code = sdbs_context_check(context))) {
        sdbs_host_leave();
        sdbs_lock(&self->threads.lock);
        if (iteration->state == QUEUED)
            run_step(self, iteration);
        else if (iteration->state == RUNNING)
            sdbs_sleep(&self->step_done, &self->threads.lock, sdbs_now() + WAIT_STEP);
        done = iteration->state == DONE;
        sdbs_unlock(&self->threads.lock);
    }
    return code;
}

sdbs_code sdbs_read_ahead_take(sdbs_read_ahead *self, sdbs_iteration *iteration,
                               sdbs_context *context, int64_t position, sdbs_block *out) {
    sdbs_code code = await_step(self, iteration, context);
    if (code)
        return code;
    sdbs_block rows = iteration->rows;
    iteration->rows = *out;
    *out = rows;
    if (!(code = iteration->code)) {
        enqueue(self, iteration);
        return SDBS_OK;
    }
    if (code != SDBS_END)
        sdbs_error_move(context->error, &iteration->error);
    if (code != SDBS_END && iteration->opened)
        code = sdbs_blame_stage(context, self->stage, position, NULL);
    forget(self, iteration);
    return code;
}

void sdbs_read_ahead_close(sdbs_read_ahead *self) {
    if (!self)
        return;
    self->closed = true;
    sdbs_threads_release(&self->threads);
}
