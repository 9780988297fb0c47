#include "core/scheduler/dispatch.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/scheduler/batch.h"
#include "core/scheduler/choice.h"

static _Thread_local bool blocked_for_this_step;

static void lock(sdbs_scheduler *scheduler) {
    sdbs_lock(&scheduler->threads.lock);
}

static void unlock(sdbs_scheduler *scheduler) {
    sdbs_unlock(&scheduler->threads.lock);
}

static bool on_own_thread(const sdbs_scheduler *scheduler) {
    return sdbs_scheduler_is_current(scheduler) || sdbs_threads_current() == &scheduler->alarm;
}

/* Finishing and answering. */

static void count_unblocked(sdbs_queue *queue) {
    queue->scheduler->blocked -= (int)queue->line.unblocked;
    queue->line.unblocked = 0;
}

void sdbs_dispatch_count(sdbs_queue *queue, sdbs_outcome outcome) {
    SDBS_ASSERT(sdbs_holds(&queue->scheduler->threads.lock));
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): SDBS_OUTCOMES is never an outcome. */
    queue->stats.counts.outcomes[outcome]++;
    if (outcome == SDBS_TASK_REJECTED || outcome == SDBS_TASK_EXPIRED)
        sdbs_recent_at(&queue->stats.recent, sdbs_now())[SDBS_RECENT_LOST]++;
}

static void finish(sdbs_task *task, sdbs_finished *finished) {
    sdbs_queue *queue = task->queue;
    queue->line.started_tasks -= task->state == SDBS_TASK_STARTED;
    sdbs_dispatch_count(queue, task->outcome);
    queue->scheduler->blocked -= task->blocks_until != 0;
    task->blocks_until = 0;
    task->state = SDBS_TASK_FINISHED;
    task->next = NULL;
    *(finished->last ? &finished->last->next : &finished->first) = task;
    finished->last = task;
}

static void end_pieces(sdbs_task *task, int64_t count, sdbs_outcome outcome,
                       sdbs_finished *finished) {
    task->outcome = (sdbs_outcome)sdbs_max(task->outcome, outcome);
    task->unfinished_pieces -= count;
    if (!task->unfinished_pieces)
        finish(task, finished);
}

void sdbs_dispatch_withdraw(sdbs_task *task, sdbs_outcome outcome, sdbs_finished *finished) {
    sdbs_queue *queue = task->queue;
    SDBS_ASSERT(sdbs_holds(&queue->scheduler->threads.lock) && task->waiting_pieces);
    bool some_held = queue->line.held.first;
    sdbs_deadlines_remove(&queue->scheduler->deadlines, task);
    int64_t count = sdbs_line_remove(&queue->line, task);
    count_unblocked(queue);
    end_pieces(task, count, outcome, finished);
    if (some_held)
        (void)sdbs_dispatch_wake(queue->scheduler, NULL);
}

void sdbs_dispatch_shut(sdbs_queue *queue, sdbs_task_state state, sdbs_outcome outcome,
                        sdbs_finished *finished) {
    queue->closed = true;
    for (sdbs_task *task = sdbs_line_find(&queue->line, state), *next; task; task = next) {
        next = task->next;
        sdbs_dispatch_withdraw(task, outcome, finished);
    }
    if (queue->line.lanes) /* it no longer waits for company */
        (void)sdbs_dispatch_wake(queue->scheduler, NULL);
}

void sdbs_dispatch_collect(sdbs_queue *queue) {
    if (!queue->released || queue->unanswered)
        return;
    sdbs_queue **link = &queue->scheduler->queues;
    while (*link != queue)
        link = &(*link)->next;
    *link = queue->next;
    sdbs_queue_stats_free(&queue->stats);
    free(queue);
}

void sdbs_dispatch_wind_down(sdbs_scheduler *scheduler) {
    if (!scheduler->closed || scheduler->unanswered || scheduler->released)
        return;
    sdbs_threads_stop(&scheduler->threads);
    sdbs_lock(&scheduler->alarm.lock);
    sdbs_threads_stop(&scheduler->alarm);
    sdbs_unlock(&scheduler->alarm.lock);
}

void sdbs_dispatch_answer(sdbs_scheduler *scheduler, const sdbs_finished *finished) {
    SDBS_ASSERT(sdbs_holds(&scheduler->threads.lock));
    if (!finished->first && !on_own_thread(scheduler))
        return;
    unlock(scheduler);
    if (finished->first) {
        sdbs_host_enter();
        finished->first->queue->options.host->answer(finished->first);
    }
    /* First, since the host is the next thing that the callers want. */
    sdbs_host_leave();
    for (sdbs_task *task = finished->first; task; task = task->next)
        sdbs_task_tell(task, SDBS_TASK_ANSWERED);
    lock(scheduler);
    for (sdbs_task *task = finished->first, *next; task; task = next) {
        next = task->next;
        scheduler->unanswered--;
        if (--task->queue->unanswered == 0 && task->queue->closed)
            pthread_cond_broadcast(&scheduler->drained);
        sdbs_dispatch_collect(task->queue);
        sdbs_task_release(task);
    }
    sdbs_dispatch_wind_down(scheduler);
}

sdbs_code sdbs_dispatch_drain(sdbs_scheduler *scheduler, const int64_t *unanswered,
                              sdbs_error *error) {
    if (on_own_thread(scheduler) || !*unanswered)
        return SDBS_OK;
    unlock(scheduler);
    sdbs_host_leave();
    lock(scheduler);
    sdbs_code code = SDBS_OK;
    sdbs_waiter waiter = {.deadline = SDBS_NEVER};
    while (*unanswered && !code)
        code = sdbs_wait(&waiter, &scheduler->drained, &scheduler->threads.lock, error);
    return code;
}

/* Deadlines. */

/* Returns the next deadline. */
static int64_t expire(sdbs_scheduler *scheduler, int64_t now, sdbs_finished *finished) {
    sdbs_task *task;
    while ((task = sdbs_deadlines_first(&scheduler->deadlines)) && task->deadline <= now)
        sdbs_dispatch_withdraw(task, SDBS_TASK_EXPIRED, finished);
    return task ? task->deadline : SDBS_NEVER;
}

sdbs_code sdbs_dispatch_set_alarm(sdbs_scheduler *scheduler, int64_t deadline, sdbs_error *error) {
    sdbs_code code = SDBS_OK;
    sdbs_lock(&scheduler->alarm.lock);
    if (deadline < scheduler->alarm_at && !(code = sdbs_threads_wake(&scheduler->alarm, error)))
        scheduler->alarm_at = deadline;
    sdbs_unlock(&scheduler->alarm.lock);
    return code;
}

bool sdbs_dispatch_alarm_step(void *owner, int64_t *wake_at) {
    sdbs_scheduler *scheduler = owner;
    if (sdbs_now() < scheduler->alarm_at) {
        *wake_at = scheduler->alarm_at;
        return false;
    }
    scheduler->alarm_at = SDBS_NEVER;
    sdbs_unlock(&scheduler->alarm.lock);
    lock(scheduler);
    sdbs_finished finished = {0};
    (void)sdbs_dispatch_set_alarm(scheduler, expire(scheduler, sdbs_now(), &finished), NULL);
    sdbs_dispatch_answer(scheduler, &finished);
    unlock(scheduler);
    sdbs_lock(&scheduler->alarm.lock);
    return true;
}

/* Waking threads. */

sdbs_code sdbs_dispatch_wake(sdbs_scheduler *scheduler, sdbs_error *error) {
    /* One thread looks at a time, and wakes the next if it leaves a batch behind. */
    if (scheduler->choosing || scheduler->threads.woken || !sdbs_has_any_place(scheduler))
        return SDBS_OK;
    return sdbs_threads_wake(&scheduler->threads, error);
}

sdbs_code sdbs_dispatch_block_on(sdbs_task *task, unsigned news, sdbs_error *error) {
    sdbs_scheduler *scheduler = task->queue->scheduler;
    sdbs_task_state awaited = news == SDBS_TASK_ACCEPTED ? SDBS_TASK_ENQUEUED : SDBS_TASK_FINISHED;
    if (task->state >= awaited || task->blocks_until)
        return SDBS_OK;
    if (task->queue->options.replicas && task->queue == sdbs_running_queue())
        return sdbs_fail(error, SDBS_DEADLOCK,
                         "this call could deadlock: a replica waits for its own queue, whose other "
                         "replicas may be doing the same. Give the inner call a queue of its own");
    if (!blocked_for_this_step) {
        if (scheduler->blocked + 1 >= scheduler->options.threads)
            return sdbs_fail(error, SDBS_DEADLOCK,
                             "this call would deadlock: it waits for a queue from inside that "
                             "queue's scheduler, which has no other thread left to run it "
                             "(threads=%d). Give the inner queue a scheduler of its own",
                             scheduler->options.threads);
        scheduler->blocked++;
        task->blocks_until = news;
        blocked_for_this_step = !news;
    }
    sdbs_line_urge(&task->queue->line, task);
    (void)sdbs_dispatch_wake(scheduler, NULL);
    return SDBS_OK;
}

/* Running a batch. */

static double sample_pending(sdbs_scheduler *scheduler) {
    const sdbs_scheduler_options *options = &scheduler->options;
    return options->pending ? options->pending(options->handle)
                            : sdbs_gate_waiting(&scheduler->device);
}

/* Looks as a free thread would. If there is nothing to take, the free places are starved. */
static sdbs_choice look(sdbs_scheduler *scheduler, int64_t now) {
    sdbs_choice next = sdbs_choose(scheduler, now);
    int places = (int)sdbs_max(0, sdbs_free_places(scheduler));
    scheduler->starved = next.leader ? (int)sdbs_min(scheduler->starved, places) : places;
    return next;
}

static void pass_on(sdbs_scheduler *scheduler, int64_t now) {
    sdbs_choice next = look(scheduler, now);
    if (next.leader || next.ready_at != SDBS_NEVER)
        (void)sdbs_dispatch_wake(scheduler, NULL);
}

/* Inside the host and under the lock, which it drops meanwhile. */
static void run_and_answer(sdbs_scheduler *scheduler, sdbs_choice next, int64_t now) {
    bool limited = !next.queue->options.replicas;
    bool starved = limited && scheduler->starved > 0;
    scheduler->starved -= starved;
    scheduler->busy += limited;
    scheduler->stats.in_flight++;
    sdbs_batch batch = sdbs_batch_take(next.queue, next.leader, now);
    count_unblocked(next.queue);
    pass_on(scheduler, now);

    unlock(scheduler);
    sdbs_batch_run(&batch);
    double pending = batch.ran && limited ? sample_pending(scheduler) : -1;
    lock(scheduler);

    scheduler->stats.in_flight--;
    sdbs_batch_end(&batch);
    if (pending >= 0)
        sdbs_controller_sample(&scheduler->stats.controller, pending, starved);
    sdbs_finished finished = {0};
    for (sdbs_piece *piece = batch.pieces; piece; piece = piece->next)
        end_pieces(piece->task, 1, piece->outcome, &finished);
    /* A callback of these tasks may wait for one that needs the replica. */
    if (!limited)
        pass_on(scheduler, batch.ended);
    sdbs_dispatch_answer(scheduler, &finished);
    scheduler->busy -= limited;
}

bool sdbs_dispatch_step(void *owner, int64_t *wake_at) {
    sdbs_scheduler *scheduler = owner;
    if (scheduler->choosing)
        return false;
    sdbs_choice next = look(scheduler, sdbs_now());
    if (!next.leader) {
        *wake_at = next.ready_at;
        return false;
    }
    scheduler->choosing = true;
    unlock(scheduler);
    sdbs_host_enter();
    lock(scheduler);
    scheduler->choosing = false;

    int64_t now = sdbs_now();
    sdbs_finished expired = {0};
    expire(scheduler, now, &expired);
    next = sdbs_choose(scheduler, now);
    if (next.leader && !expired.first) {
        run_and_answer(scheduler, next, now);
    } else {
        pass_on(scheduler, now);
        sdbs_dispatch_answer(scheduler, &expired);
    }
    scheduler->blocked -= blocked_for_this_step;
    blocked_for_this_step = false;
    return true;
}
