#include "core/scheduler/queue.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/scheduler/choice.h"
#include "core/scheduler/dispatch.h"

static pthread_mutex_t *lock_of(const sdbs_queue *queue) {
    return &queue->scheduler->threads.lock;
}

static bool inherited(const sdbs_queue *queue) {
    return sdbs_threads_inherited(&queue->scheduler->threads);
}

sdbs_queue *sdbs_queue_create(sdbs_scheduler *scheduler, const sdbs_queue_options *options,
                              sdbs_error *error) {
    if (sdbs_scheduler_check(scheduler, error))
        return NULL;
    sdbs_queue *queue = calloc(1, sizeof *queue + (size_t)options->replicas * sizeof(bool));
    if (!queue) {
        sdbs_fail_memory(error);
        return NULL;
    }
    queue->scheduler = scheduler;
    queue->options = *options;
    queue->line.room = sdbs_multiply_capped(options->limits.rows, options->max_enqueued_batches);
    queue->idle_replicas = options->replicas;
    sdbs_lock(lock_of(queue));
    bool closed = scheduler->closed;
    if (!closed) {
        queue->next = scheduler->queues;
        scheduler->queues = queue;
    }
    sdbs_unlock(lock_of(queue));
    if (!closed)
        return queue;
    free(queue);
    sdbs_fail(error, SDBS_CLOSED, "the scheduler is closed, so no queue can start on it");
    return NULL;
}

void sdbs_queue_release(sdbs_queue *queue) {
    if (inherited(queue))
        return;
    pthread_mutex_t *lock = lock_of(queue);
    sdbs_lock(lock);
    queue->released = true;
    sdbs_dispatch_collect(queue);
    sdbs_unlock(lock);
}

sdbs_task *sdbs_queue_new_task(const sdbs_queue *queue, sdbs_extent extent, sdbs_error *error) {
    const sdbs_batch_limits *limits = &queue->options.limits;
    int64_t most = sdbs_most_rows(limits, extent.length);
    sdbs_task *task = NULL;
    if (extent.rows < 1)
        sdbs_fail(error, SDBS_INVALID, "a task needs at least one row, and this one is empty");
    else if (!most)
        sdbs_fail(error, SDBS_INVALID,
                  "an example of length %" PRId64 "%s is over max_tokens=%" PRId64
                  ": shorten it, or raise max_tokens",
                  extent.length, limits->sizes ? ", times the least of batch_sizes," : "",
                  limits->tokens);
    else if (extent.rows > limits->rows && !queue->options.split)
        sdbs_fail(error, SDBS_INVALID,
                  "a task of %" PRId64 " rows is over max_batch_size=%" PRId64
                  ": send fewer rows, or give the queue split=True",
                  extent.rows, limits->rows);
    else if (extent.rows > most && !queue->options.split)
        sdbs_fail(error, SDBS_INVALID,
                  "a task of %" PRId64 " rows of length %" PRId64 " is over max_tokens=%" PRId64
                  ": send fewer rows, or give the queue split=True",
                  extent.rows, extent.length, limits->tokens);
    else if (!(task = sdbs_task_create(extent, most)))
        sdbs_fail_memory(error);
    return task;
}

static sdbs_code refuse(sdbs_queue *queue, const sdbs_task *task, sdbs_error *error) {
    sdbs_dispatch_count(queue, SDBS_TASK_REJECTED);
    const sdbs_line *line = &queue->line;
    int64_t batches = queue->options.max_enqueued_batches;
    if (task->size > line->room)
        return sdbs_fail(error, SDBS_QUEUE_FULL,
                         "a task that is split into %" PRId64
                         " batches never fits max_enqueued_batches=%" PRId64
                         " at once: raise that, send fewer rows, or pass block=True",
                         task->piece_count, batches);
    return sdbs_fail(error, SDBS_QUEUE_FULL,
                     "the queue is full: %" PRId64 " rows wait, and the task has %" PRId64
                     " more. There is room for %" PRId64 ", as max_enqueued_batches is %" PRId64,
                     line->admitted_rows + line->held.rows, task->size, line->room, batches);
}

/* Whether the threads have cause to look again, now that `task` waits. */
static bool is_news(const sdbs_queue *queue, const sdbs_task *task) {
    const sdbs_line *line = &queue->line;
    const sdbs_lane *lane = task->pieces->lane;
    if (task->state == SDBS_TASK_ENQUEUED && lane->admitted.rows <= task->size)
        return true;
    /* Each of these can end the wait for company. */
    return queue->options.max_wait &&
           (task->deadline != SDBS_NEVER || sdbs_lane_is_full(queue, lane) || line->held.first ||
            line->admitted_rows >= line->room);
}

static sdbs_code watch_deadline(sdbs_scheduler *scheduler, sdbs_task *task, sdbs_error *error) {
    if (task->deadline == SDBS_NEVER)
        return SDBS_OK;
    if (!sdbs_deadlines_add(&scheduler->deadlines, task))
        return sdbs_fail_memory(error);
    bool first = sdbs_deadlines_first(&scheduler->deadlines) == task;
    return first ? sdbs_dispatch_set_alarm(scheduler, task->deadline, error) : SDBS_OK;
}

static sdbs_code join_line(sdbs_queue *queue, sdbs_task *task, sdbs_error *error) {
    if (!sdbs_line_add(&queue->line, task))
        return sdbs_fail_memory(error);
    sdbs_code code = is_news(queue, task) ? sdbs_dispatch_wake(queue->scheduler, error) : SDBS_OK;
    if (code)
        sdbs_line_remove(&queue->line, task);
    return code;
}

static sdbs_code enqueue(sdbs_queue *queue, sdbs_task *task, bool hold, sdbs_error *error) {
    sdbs_scheduler *scheduler = queue->scheduler;
    if (queue->closed)
        return sdbs_fail(error, SDBS_CLOSED,
                         "the %s is closed: no call is taken after close(), the end of a with "
                         "block, or the start of the process's exit",
                         queue->closed_itself ? "queue" : "scheduler");
    if (!hold && task->size > sdbs_line_capacity(&queue->line, task->priority))
        return refuse(queue, task, error);
    task->queue = queue;
    task->submitted = sdbs_now();
    if (isnan(task->created))
        task->created = (double)task->submitted / SDBS_SECOND;
    if (watch_deadline(scheduler, task, error) || join_line(queue, task, error)) {
        sdbs_deadlines_remove(&scheduler->deadlines, task);
        return error->code;
    }
    sdbs_task_retain(task);
    queue->unanswered++;
    scheduler->unanswered++;
    return SDBS_OK;
}

sdbs_code sdbs_queue_submit(sdbs_queue *queue, sdbs_task *task, bool hold, sdbs_error *error) {
    if (sdbs_scheduler_check(queue->scheduler, error))
        return error->code;
    sdbs_lock(lock_of(queue));
    sdbs_code code = enqueue(queue, task, hold, error);
    sdbs_unlock(lock_of(queue));
    return code;
}

static sdbs_code prepare_to_wait(sdbs_queue *queue, sdbs_task *task, unsigned news,
                                 sdbs_error *error) {
    sdbs_code code = sdbs_scheduler_check(queue->scheduler, error);
    if (!code && sdbs_scheduler_is_current(queue->scheduler)) {
        sdbs_lock(lock_of(queue));
        code = sdbs_dispatch_block_on(task, news, error);
        sdbs_unlock(lock_of(queue));
    }
    return code;
}

sdbs_code sdbs_queue_await(sdbs_queue *queue, sdbs_task *task, sdbs_news news, sdbs_error *error) {
    if (sdbs_task_heard(task, news))
        return SDBS_OK;
    sdbs_code code = prepare_to_wait(queue, task, news, error);
    return code ? code : sdbs_task_listen(task, news, error);
}

sdbs_code sdbs_queue_await_elsewhere(sdbs_queue *queue, sdbs_task *task, sdbs_error *error) {
    return prepare_to_wait(queue, task, 0, error);
}

bool sdbs_queue_cancel(sdbs_queue *queue, sdbs_task *task) {
    if (inherited(queue))
        return false;
    sdbs_lock(lock_of(queue));
    bool waiting = task->waiting_pieces > 0;
    if (waiting) {
        sdbs_finished finished = {0};
        sdbs_dispatch_withdraw(task, SDBS_TASK_CANCELLED, &finished);
        sdbs_dispatch_answer(queue->scheduler, &finished);
    }
    sdbs_unlock(lock_of(queue));
    return waiting;
}

sdbs_code sdbs_queue_close(sdbs_queue *queue, sdbs_error *error) {
    if (inherited(queue))
        return SDBS_OK;
    sdbs_lock(lock_of(queue));
    sdbs_finished finished = {0};
    queue->closed_itself = true;
    sdbs_dispatch_shut(queue, SDBS_TASK_HELD, SDBS_TASK_REJECTED, &finished);
    sdbs_dispatch_answer(queue->scheduler, &finished);
    sdbs_code code = sdbs_dispatch_drain(queue->scheduler, &queue->unanswered, error);
    sdbs_unlock(lock_of(queue));
    return code;
}

static sdbs_queue_counts counts_of(const sdbs_queue *queue) {
    sdbs_queue_counts counts = queue->stats.counts;
    counts.enqueued_tasks = queue->line.enqueued_tasks;
    counts.running_tasks = queue->line.started_tasks;
    counts.capacity = sdbs_line_capacity(&queue->line, 0);
    return counts;
}

sdbs_code sdbs_queue_read_counts(sdbs_queue *queue, sdbs_queue_counts *counts, sdbs_error *error) {
    if (sdbs_scheduler_check(queue->scheduler, error))
        return error->code;
    sdbs_lock(lock_of(queue));
    *counts = counts_of(queue);
    sdbs_unlock(lock_of(queue));
    return SDBS_OK;
}

sdbs_code sdbs_queue_read_stats(sdbs_queue *queue, sdbs_queue_stats *stats, sdbs_error *error) {
    if (sdbs_scheduler_check(queue->scheduler, error))
        return error->code;
    sdbs_lock(lock_of(queue));
    *stats = (sdbs_queue_stats){.counts = counts_of(queue), .recent = queue->stats.recent};
    bool copied = sdbs_tally_copy(&stats->batch_sizes, &queue->stats.batch_sizes) &&
                  sdbs_tally_copy(&stats->waits, &queue->stats.waits) &&
                  sdbs_tally_copy(&stats->runs, &queue->stats.runs);
    sdbs_unlock(lock_of(queue));
    if (copied)
        return SDBS_OK;
    sdbs_queue_stats_free(stats);
    return sdbs_fail_memory(error);
}

void sdbs_queue_stats_free(sdbs_queue_stats *stats) {
    sdbs_tally_free(&stats->batch_sizes);
    sdbs_tally_free(&stats->waits);
    sdbs_tally_free(&stats->runs);
}
