#include "core/scheduler/scheduler.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/base/lock.h"
#include "core/base/wait.h"
#include "core/scheduler/dispatch.h"

/* Thirty years: as good as infinity, but sizes and ages still tell batches apart. */
#define MOST_BOOST 1e9

static void destroy(void *owner) {
    sdbs_scheduler *scheduler = owner;
    sdbs_gate_destroy(&scheduler->device);
    pthread_cond_destroy(&scheduler->drained);
    sdbs_deadlines_free(&scheduler->deadlines);
    free(scheduler);
}

/* The alarm takes the threads' lock, so they must outlive it. */
static void release_threads(void *owner) {
    sdbs_threads_release(&((sdbs_scheduler *)owner)->threads);
}

sdbs_scheduler *sdbs_scheduler_create(const char *name, const sdbs_scheduler_options *options) {
    static const sdbs_work batches = {sdbs_dispatch_step, destroy};
    static const sdbs_work deadlines = {sdbs_dispatch_alarm_step, release_threads};
    sdbs_scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler)
        return NULL;
    *scheduler = (sdbs_scheduler){.options = *options,
                                  .stats.controller = {.limit = options->in_flight,
                                                       .most = options->threads,
                                                       .target_pending = options->target_pending,
                                                       .average_over = options->average_over},
                                  .starved = options->in_flight,
                                  .alarm_at = SDBS_NEVER};
    if (options->full_batch_boost > MOST_BOOST)
        scheduler->options.full_batch_boost = MOST_BOOST;
    sdbs_gate_init(&scheduler->device, 1);
    sdbs_condition_init(&scheduler->drained);
    sdbs_threads_init(&scheduler->threads, name, options->threads, &batches, scheduler);
    char alarm_name[sizeof scheduler->alarm.name];
    (void)snprintf(alarm_name, sizeof alarm_name, "%.9s-alarm", name);
    sdbs_threads_init(&scheduler->alarm, alarm_name, 1, &deadlines, scheduler);
    return scheduler;
}

void sdbs_scheduler_release(sdbs_scheduler *scheduler) {
    if (sdbs_threads_inherited(&scheduler->threads))
        return;
    sdbs_lock(&scheduler->threads.lock);
    scheduler->released = true;
    sdbs_unlock(&scheduler->threads.lock);
    sdbs_threads_release(&scheduler->alarm);
}

static void shut(sdbs_scheduler *scheduler, sdbs_task_state state, sdbs_outcome outcome) {
    scheduler->closed = true;
    sdbs_finished finished = {0};
    for (sdbs_queue *queue = scheduler->queues; queue; queue = queue->next)
        sdbs_dispatch_shut(queue, state, outcome, &finished);
    sdbs_dispatch_answer(scheduler, &finished);
    sdbs_dispatch_wind_down(scheduler);
}

sdbs_code sdbs_scheduler_close(sdbs_scheduler *scheduler, sdbs_error *error) {
    if (sdbs_threads_inherited(&scheduler->threads))
        return SDBS_OK;
    sdbs_lock(&scheduler->threads.lock);
    shut(scheduler, SDBS_TASK_HELD, SDBS_TASK_REJECTED);
    sdbs_code code = sdbs_dispatch_drain(scheduler, &scheduler->unanswered, error);
    bool drained = !scheduler->unanswered;
    sdbs_unlock(&scheduler->threads.lock);
    if (code || !drained)
        return code;
    code = sdbs_threads_await(&scheduler->threads, SDBS_NEVER, error);
    return code ? code : sdbs_threads_await(&scheduler->alarm, SDBS_NEVER, error);
}

void sdbs_scheduler_abandon(sdbs_scheduler *scheduler) {
    if (sdbs_threads_inherited(&scheduler->threads))
        return;
    sdbs_lock(&scheduler->threads.lock);
    shut(scheduler, SDBS_TASK_ENQUEUED, SDBS_TASK_CANCELLED);
    sdbs_unlock(&scheduler->threads.lock);
}

sdbs_code sdbs_scheduler_read_stats(sdbs_scheduler *scheduler, sdbs_scheduler_stats *stats,
                                    sdbs_error *error) {
    if (sdbs_scheduler_check(scheduler, error))
        return error->code;
    sdbs_lock(&scheduler->threads.lock);
    *stats = scheduler->stats;
    sdbs_unlock(&scheduler->threads.lock);
    return SDBS_OK;
}

sdbs_code sdbs_scheduler_check(const sdbs_scheduler *scheduler, sdbs_error *error) {
    if (!sdbs_threads_inherited(&scheduler->threads))
        return SDBS_OK;
    return sdbs_fail(error, SDBS_CLOSED,
                     "this scheduler belongs to the process that forked this one: make a new one");
}

bool sdbs_scheduler_is_current(const sdbs_scheduler *scheduler) {
    return sdbs_threads_current() == &scheduler->threads;
}
