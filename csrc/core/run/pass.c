#include "core/run/pass.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/run/reader.h"
#include "core/run/ring.h"

void sdbs_pass_free(sdbs_pass *pass) {
    SDBS_ASSERT(!pass->rings && !pass->spreads && !pass->visitors);
    sdbs_jobs_free(pass->spare_jobs);
    sdbs_buffers_release(pass->options.buffers);
    sdbs_host_release(pass->keep_alive);
    free(pass->paces);
    free(pass);
}

static void discard_pool(sdbs_pool *pool) {
    sdbs_error ignored = {0};
    sdbs_pool_free(pool, 0, &ignored);
    sdbs_error_clear(&ignored);
}

/* From here on the pool frees the pass. False if out of memory. */
static bool take_pool(sdbs_pass *pass) {
    sdbs_pool *pool = pass->options.pool;
    int threads = pass->options.threads;
    if (pool && pass->options.adaptive) {
        /* The pause between two passes is no part of any stretch. */
        pool->trials.settled = false;
        /* A cache may now have all that the function made, and no trial would widen the pool. */
        if (!sdbs_plan_root(pass->plan)->calls_user)
            pool->trials = (sdbs_trials){.rate_before_growth = pool->trials.rate_before_growth};
        if (pool->trials.narrowed)
            pass->width = (int)sdbs_min(pool->trials.narrowed, threads);
    }
    if (pool && sdbs_pool_begin(pool, pass, threads))
        return true;
    discard_pool(pool);
    pass->width = threads;
    return (pool = sdbs_pool_new()) && sdbs_pool_begin(pool, pass, threads);
}

sdbs_code sdbs_pass_start(const sdbs_plan *plan, const sdbs_pass_options *options, sdbs_pass **out,
                          sdbs_error *error) {
    sdbs_pass *pass = calloc(1, sizeof *pass);
    if (!pass) {
        discard_pool(options->pool);
        return sdbs_fail_memory(error);
    }
    pass->plan = plan;
    pass->options = *options;
    pass->width = pass->most = options->threads;
    pass->paces = calloc((size_t)plan->count, sizeof *pass->paces);
    sdbs_buffers_retain(options->buffers);
    if (!take_pool(pass)) {
        sdbs_pass_free(pass);
        return sdbs_fail_memory(error);
    }

    uint64_t epoch_key = options->epoch_key ? *options->epoch_key : sdbs_epoch_key(options->epoch);
    sdbs_reading reading = {sdbs_plan_root(plan), epoch_key, NULL, options->prefetch};
    int64_t start = options->start;
    if (!reading.stage->indexed && start) {
        pass->resumption.shift = -start;
        pass->to_replay = start;
        reading.demand = &pass->resumption;
        start = 0;
    }
    sdbs_code code =
        pass->paces ? sdbs_reader_open(pass, &reading, start, options->stop, &pass->root, error)
                    : sdbs_fail_memory(error);
    if (code)
        discard_pool(pass->pool);
    else
        *out = pass;
    return code;
}

static void drop_replayed(sdbs_pass *pass, sdbs_block *block) {
    int64_t count = sdbs_min(pass->to_replay, block->count);
    if (count == 0)
        return;
    for (int64_t i = 0; i < count; i++)
        sdbs_row_clear(&block->rows[i]);
    block->count -= count;
    memmove(block->rows, block->rows + count, (size_t)block->count * sizeof(sdbs_row));
    pass->to_replay -= count;
}

sdbs_code sdbs_pass_next(sdbs_pass *pass, sdbs_block *out, sdbs_error *error) {
    const sdbs_pass_options *options = &pass->options;
    sdbs_context context = {pass->plan, error, pass, options->buffers,
                            .cancelled = &pass->cancelled};
    /* One at a time where elements in the consumer's hands would pass the cap, or where functions
     * would run ahead of a debugger. */
    bool singly = options->prefetch != INT64_MAX ||
                  (options->threads == 0 && sdbs_plan_root(pass->plan)->calls_host);
    sdbs_code code = SDBS_OK;
    while (out->count == 0 && !code && !(code = sdbs_context_check(&context))) {
        int64_t want = singly ? sdbs_max(1, pass->to_replay) : INT64_MAX;
        code = pass->root->type->next(pass->root, &context, want, out);
        drop_replayed(pass, out);
    }
    return code;
}

void sdbs_pass_cancel(sdbs_pass *pass) {
    if (sdbs_pass_inherited(pass))
        return;
    sdbs_pool *pool = pass->pool;
    sdbs_pool_lock(pool);
    pass->cancelled = true;
    sdbs_pool_announce(pool);
    sdbs_pool_unlock(pool);
}

/* Parts the pass from its pool once no thread uses it, or fails at `deadline`. */
static sdbs_code leave_pool(sdbs_pass *pass, int64_t deadline, sdbs_error *error) {
    sdbs_pool *pool = pass->pool;
    sdbs_waiter waiter = {.deadline = deadline};
    sdbs_code code = SDBS_OK;
    if (pass->options.threads)
        sdbs_host_leave();
    sdbs_pool_lock(pool);
    while (pass->visitors && !code)
        code = sdbs_wait(&waiter, &pool->changed, &pool->threads.lock, error);
    if (!code)
        sdbs_pool_rest(pool);
    sdbs_pool_unlock(pool);
    return code;
}

sdbs_code sdbs_pass_close(sdbs_pass *pass, int64_t grace, void *keep_alive, sdbs_pool **resting,
                          sdbs_error *error) {
    sdbs_pool *pool = pass->pool;
    pass->keep_alive = keep_alive;
    sdbs_pass_cancel(pass);
    pass->root->type->close(pass->root);
    if (!resting)
        return sdbs_pool_free(pool, grace, error);
    sdbs_code code = leave_pool(pass, sdbs_now() + grace, error);
    if (!code) {
        sdbs_pass_free(pass);
        *resting = pool;
        return SDBS_OK;
    }
    discard_pool(pool);
    if (code != SDBS_TIMED_OUT)
        return code;
    sdbs_error_clear(error);
    return SDBS_OK;
}
