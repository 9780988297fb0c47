#include "core/scheduler/dispatch.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"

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

static void finish(sdbs_task *task, sdbs_finished *finished) {
    sdbs_queue *queue = task->queue;
    queue->line.started_tasks -= task->state == SDBS_TASK_STARTED;
    queue->stats.counts.outcomes[task->outcome]++;
    queue->scheduler->blocked -= task->blocks_until != 0;
    task->blocks_until = 0;
    task->state = SDBS_TASK_FINISHED;
    task->next = NULL;
    *(finished->last ? &finished->last->next : &finished->first) = task;
    finished->last = task;
}

void sdbs_dispatch_withdraw(sdbs_task *task, sdbs_outcome outcome, sdbs_finished *finished) {
    sdbs_queue *queue = task->queue;
    bool some_held = queue->line.first_held;
    sdbs_line_remove(&queue->line, task);
    count_unblocked(queue);
    task->outcome = outcome;
    finish(task, finished);
    if (some_held)
        (void)sdbs_dispatch_wake(queue->scheduler, NULL);
}

static int64_t withdraw_all(sdbs_queue *queue, sdbs_task_state state, int64_t now,
                            sdbs_outcome outcome, sdbs_finished *finished) {
    sdbs_task *task;
    int64_t earliest = sdbs_line_find(&queue->line, state, now, &task);
    for (sdbs_task *next; task; task = next) {
        next = task->next;
        sdbs_dispatch_withdraw(task, outcome, finished);
    }
    return earliest;
}

void sdbs_dispatch_shut(sdbs_queue *queue, sdbs_task_state state, sdbs_outcome outcome,
                        sdbs_finished *finished) {
    queue->closed = true;
    withdraw_all(queue, state, SDBS_NEVER, outcome, finished);
    if (queue->line.first) /* it no longer waits for company */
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

static void expire(sdbs_scheduler *scheduler, int64_t now, sdbs_finished *finished) {
    if (now < scheduler->deadline)
        return;
    scheduler->deadline = SDBS_NEVER;
    for (sdbs_queue *queue = scheduler->queues; queue; queue = queue->next) {
        int64_t next = withdraw_all(queue, SDBS_TASK_ENQUEUED, now, SDBS_TASK_EXPIRED, finished);
        scheduler->deadline = sdbs_min(scheduler->deadline, next);
    }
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
    expire(scheduler, sdbs_now(), &finished);
    (void)sdbs_dispatch_set_alarm(scheduler, scheduler->deadline, NULL);
    sdbs_dispatch_answer(scheduler, &finished);
    unlock(scheduler);
    sdbs_lock(&scheduler->alarm.lock);
    return true;
}

/* Choosing a batch. */

typedef struct choice {
    sdbs_queue *queue;
    sdbs_batch *batch; /* NULL if none can be taken now */
    double score;
    int64_t ready_at; /* when one stops waiting for company */
} choice;

static int free_places(const sdbs_scheduler *scheduler) {
    return scheduler->stats.controller.limit - scheduler->busy;
}

/* A blocked thread lends its place, but only to the batches that such threads wait for. */
static bool has_place(const sdbs_scheduler *scheduler, bool urgent) {
    return free_places(scheduler) + (urgent ? scheduler->blocked : 0) > 0;
}

static int64_t ready_at(const sdbs_queue *queue, const sdbs_batch *batch) {
    bool done_growing = batch->size == queue->options.max_batch_size || batch->overtaken;
    if (!queue->options.max_wait || done_growing || batch->urgent || queue->closed)
        return 0;
    return sdbs_min(sdbs_add_capped(batch->opened, queue->options.max_wait), batch->leave_by);
}

static bool goes_before(const sdbs_batch *batch, double score, const choice *best) {
    if (!best->batch || batch->urgent != best->batch->urgent)
        return !best->batch || batch->urgent;
    return score != best->score ? score < best->score : batch->opened < best->batch->opened;
}

static choice choose(const sdbs_scheduler *scheduler, int64_t now) {
    choice best = {.ready_at = SDBS_NEVER};
    for (sdbs_queue *queue = scheduler->queues; queue; queue = queue->next) {
        const sdbs_batch *end = scheduler->blocked ? NULL : queue->line.first_held;
        for (sdbs_batch *batch = queue->line.first; batch != end; batch = batch->next) {
            if (!has_place(scheduler, batch->urgent) || (batch->held && !batch->urgent))
                continue;
            double fullness = (double)batch->size / (double)queue->options.max_batch_size;
            double score = batch->created - scheduler->options.full_batch_boost * fullness;
            int64_t ready = ready_at(queue, batch);
            if (ready > now)
                best.ready_at = sdbs_min(best.ready_at, ready);
            else if (goes_before(batch, score, &best))
                best = (choice){queue, batch, score, best.ready_at};
        }
    }
    return best;
}

sdbs_code sdbs_dispatch_wake(sdbs_scheduler *scheduler, sdbs_error *error) {
    /* One thread looks at a time, and wakes the next if it leaves a batch behind. */
    if (scheduler->choosing || scheduler->threads.woken || !has_place(scheduler, true))
        return SDBS_OK;
    return sdbs_threads_wake(&scheduler->threads, error);
}

sdbs_code sdbs_dispatch_block_on(sdbs_task *task, unsigned news, sdbs_error *error) {
    sdbs_scheduler *scheduler = task->queue->scheduler;
    sdbs_task_state awaited = news == SDBS_TASK_ACCEPTED ? SDBS_TASK_ENQUEUED : SDBS_TASK_FINISHED;
    if (task->state >= awaited || task->blocks_until)
        return SDBS_OK;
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
    for (int64_t i = 0; i < task->piece_count; i++) {
        if (task->pieces[i].batch)
            task->pieces[i].batch->urgent = true;
    }
    (void)sdbs_dispatch_wake(scheduler, NULL);
    return SDBS_OK;
}

/* Running a batch: inside the host, without the lock. */

static int64_t rows_of(const sdbs_piece *pieces, int64_t count) {
    int64_t rows = 0;
    for (; count--; pieces = pieces->next)
        rows += pieces->size;
    return rows;
}

static void run_pieces(const sdbs_queue_options *options, sdbs_piece *pieces, int64_t count) {
    int64_t rows = rows_of(pieces, count);
    const int64_t *fixed = options->batch_sizes;
    while (fixed && *fixed < rows)
        fixed++;
    sdbs_error error = {0};
    if (!options->host->run(options->handle, pieces, count, fixed ? *fixed : rows, &error))
        return;
    if (options->isolate_errors && count > 1) {
        sdbs_error_clear(&error);
        sdbs_piece *second_half = pieces;
        for (int64_t i = 0; i < count / 2; i++)
            second_half = second_half->next;
        run_pieces(options, pieces, count / 2);
        run_pieces(options, second_half, count - count / 2);
        return;
    }
    options->host->fail(pieces, count, &error);
    sdbs_error_clear(&error);
    for (; count--; pieces = pieces->next)
        pieces->outcome = SDBS_TASK_FAILED;
}

/* Moves the pieces that nobody wants any more to the end. Returns how many come before them. */
static int64_t start_pieces(const sdbs_queue_host *host, sdbs_piece **pieces) {
    int64_t count = 0;
    sdbs_piece *unwanted = NULL;
    while (*pieces) {
        sdbs_piece *piece = *pieces;
        if (host->start(piece->task)) {
            count++;
            pieces = &piece->next;
        } else {
            *pieces = piece->next;
            piece->outcome = SDBS_TASK_CANCELLED;
            piece->next = unwanted;
            unwanted = piece;
        }
    }
    *pieces = unwanted;
    return count;
}

static double sample_pending(sdbs_scheduler *scheduler) {
    const sdbs_scheduler_options *options = &scheduler->options;
    return options->pending ? options->pending(options->handle)
                            : sdbs_gate_waiting(&scheduler->device);
}

/* Under the lock, which it drops meanwhile. */
static void run_batch(sdbs_queue *queue, sdbs_piece *pieces, int64_t started, bool starved,
                      sdbs_finished *finished) {
    sdbs_scheduler *scheduler = queue->scheduler;
    scheduler->stats.in_flight++;
    unlock(scheduler);
    int64_t count = start_pieces(queue->options.host, &pieces);
    if (count)
        run_pieces(&queue->options, pieces, count);
    int64_t ended = sdbs_now();
    double pending = count ? sample_pending(scheduler) : -1;
    lock(scheduler);
    scheduler->stats.in_flight--;

    if (count) {
        scheduler->stats.batches++;
        sdbs_tally_add(&queue->stats.batch_sizes, rows_of(pieces, count));
        sdbs_tally_add_duration(&queue->stats.runs, ended - started);
    }
    if (pending >= 0)
        sdbs_controller_sample(&scheduler->stats.controller, pending, starved);
    for (sdbs_piece *piece = pieces; piece; piece = piece->next) {
        sdbs_task *task = piece->task;
        if (count-- > 0 && piece == task->pieces)
            sdbs_tally_add_duration(&queue->stats.waits, started - task->submitted);
        task->outcome = (sdbs_outcome)sdbs_max(task->outcome, piece->outcome);
        if (--task->unfinished_pieces == 0)
            finish(task, finished);
    }
}

/* Looks as a free thread would. If there is nothing to take, the free places are starved. */
static choice look(sdbs_scheduler *scheduler, int64_t now) {
    choice next = choose(scheduler, now);
    int places = (int)sdbs_max(0, free_places(scheduler));
    scheduler->starved = next.batch ? (int)sdbs_min(scheduler->starved, places) : places;
    return next;
}

static void pass_on(sdbs_scheduler *scheduler, int64_t now) {
    choice next = look(scheduler, now);
    if (next.batch || next.ready_at != SDBS_NEVER)
        (void)sdbs_dispatch_wake(scheduler, NULL);
}

bool sdbs_dispatch_step(void *owner, int64_t *wake_at) {
    sdbs_scheduler *scheduler = owner;
    if (scheduler->choosing)
        return false;
    choice next = look(scheduler, sdbs_now());
    if (!next.batch) {
        *wake_at = next.ready_at;
        return false;
    }
    scheduler->choosing = true;
    unlock(scheduler);
    sdbs_host_enter();
    lock(scheduler);
    scheduler->choosing = false;

    int64_t now = sdbs_now();
    sdbs_finished finished = {0};
    expire(scheduler, now, &finished);
    next = choose(scheduler, now);
    bool taken = next.batch && !finished.first;
    if (taken) {
        bool starved = scheduler->starved > 0;
        scheduler->starved -= starved;
        sdbs_piece *pieces = sdbs_line_take(&next.queue->line, next.batch);
        count_unblocked(next.queue);
        scheduler->busy++;
        pass_on(scheduler, now);
        run_batch(next.queue, pieces, now, starved, &finished);
    } else {
        pass_on(scheduler, now);
    }
    sdbs_dispatch_answer(scheduler, &finished);
    scheduler->busy -= taken;
    scheduler->blocked -= blocked_for_this_step;
    blocked_for_this_step = false;
    return true;
}
