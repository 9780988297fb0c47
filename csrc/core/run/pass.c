#include "core/run/pass.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/plan/keys.h"
#include "core/run/ring.h"

static bool step(void *pass, int64_t *wake_at) {
    (void)wake_at;
    return sdbs_rings_work(pass);
}

static void destroy(void *owner) {
    sdbs_pass *pass = owner;
    pthread_cond_destroy(&pass->changed);
    sdbs_buffers_release(pass->options.buffers);
    sdbs_host_release(pass->keep_alive);
    free(pass->paces);
    free(pass);
}

sdbs_code sdbs_pass_start(const sdbs_plan *plan, const sdbs_pass_options *options, sdbs_pass **out,
                          sdbs_error *error) {
    static const sdbs_work work = {step, destroy};
    sdbs_pass *pass = calloc(1, sizeof *pass);
    if (!pass)
        return sdbs_fail_memory(error);
    pass->plan = plan;
    pass->options = *options;
    pass->width = options->threads;
    sdbs_buffers_retain(options->buffers);
    sdbs_condition_init(&pass->changed);
    sdbs_threads_init(&pass->threads, "sdbs-data", pass->width, &work, pass);

    uint64_t epoch_key = options->epoch_key ? *options->epoch_key : sdbs_epoch_key(options->epoch);
    sdbs_reading reading = {sdbs_plan_root(plan), epoch_key, NULL, options->prefetch};
    int64_t start = options->start;
    if (!reading.stage->indexed && start) {
        pass->resumption.shift = -start;
        pass->to_replay = start;
        reading.demand = &pass->resumption;
        start = 0;
    }
    pass->paces = calloc((size_t)plan->count, sizeof *pass->paces);
    sdbs_code code = pass->paces
                         ? sdbs_ring_open(pass, &reading, start, options->stop, &pass->root, error)
                         : sdbs_fail_memory(error);
    if (code)
        sdbs_threads_release(&pass->threads);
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
    if (sdbs_threads_inherited(&pass->threads))
        return;
    pthread_mutex_lock(&pass->threads.lock);
    pass->cancelled = true;
    sdbs_threads_stop(&pass->threads);
    pthread_cond_broadcast(&pass->changed);
    pthread_mutex_unlock(&pass->threads.lock);
}

sdbs_code sdbs_pass_close(sdbs_pass *pass, int64_t grace, void *keep_alive, sdbs_error *error) {
    pass->keep_alive = keep_alive;
    sdbs_pass_cancel(pass);
    pass->root->type->close(pass->root);
    sdbs_code code = SDBS_OK;
    if (pass->options.threads)
        code = sdbs_threads_await(&pass->threads, sdbs_now() + grace, error);
    sdbs_threads_release(&pass->threads);
    if (code != SDBS_TIMED_OUT)
        return code;
    sdbs_error_clear(error);
    return SDBS_OK;
}
