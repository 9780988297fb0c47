#include "core/scheduler/queue.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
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
    sdbs_queue *queue = malloc(sizeof *queue);
    if (!queue) {
        sdbs_fail_memory(error);
        return NULL;
    }
    *queue = (sdbs_queue){.scheduler = scheduler,
                          .options = *options,
                          .line = {.max_batch_size = options->max_batch_size,
                                   .max_batches = options->max_enqueued_batches}};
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
    sdbs_fail(error, SDBS_CLOSED, "the scheduler is closed");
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

sdbs_task *sdbs_queue_new_task(const sdbs_queue *queue, int64_t size, sdbs_error *error) {
    int64_t most = queue->options.max_batch_size;
    sdbs_task *task = NULL;
    if (size < 1)
        sdbs_fail(error, SDBS_INVALID, "a task needs at least one row, and this one is empty");
    else if (size > most && !queue->options.split)
        sdbs_fail(error, SDBS_INVALID,
                  "a task of %" PRId64 " rows is over max_batch_size=%" PRId64
                  ": send fewer rows, or give the queue split=True",
                  size, most);
    else if (!(task = sdbs_task_create(size, most)))
        sdbs_fail_memory(error);
    return task;
}

static sdbs_code refuse(sdbs_queue *queue, const sdbs_task *task, sdbs_error *error) {
    queue->stats.counts.outcomes[SDBS_TASK_REJECTED]++;
    const sdbs_line *line = &queue->line;
    if (task->piece_count > line->max_batches)
        return sdbs_fail(error, SDBS_QUEUE_FULL,
                         "a task that is split into %" PRId64
                         " batches never fits max_enqueued_batches=%" PRId64
                         " at once: raise that, send fewer rows, or pass block=True",
                         task->piece_count, line->max_batches);
    bool mixed = false;
    for (const sdbs_batch *batch = line->first; batch != line->first_held; batch = batch->next)
        mixed |= batch->kind != task->kind;
    return sdbs_fail(error, SDBS_QUEUE_FULL,
                     "the queue is full: %" PRId64 " batches wait, the task needs %" PRId64
                     " more, and max_enqueued_batches is %" PRId64 "%s",
                     line->admitted_batches, task->piece_count, line->max_batches,
                     mixed ? ". Each shape or dtype takes a batch of its own" : "");
}

static sdbs_code enqueue(sdbs_queue *queue, sdbs_task *task, bool hold, sdbs_error *error) {
    sdbs_scheduler *scheduler = queue->scheduler;
    if (queue->closed)
        return sdbs_fail(error, SDBS_CLOSED, "the %s is closed",
                         scheduler->closed ? "scheduler" : "queue");
    if (!hold && !sdbs_line_has_room(&queue->line, task))
        return refuse(queue, task, error);
    if (task->deadline < scheduler->deadline) {
        if (sdbs_dispatch_set_alarm(scheduler, task->deadline, error))
            return error->code;
        scheduler->deadline = task->deadline;
    }
    task->queue = queue;
    task->submitted = sdbs_now();
    if (isnan(task->created))
        task->created = (double)task->submitted / SDBS_SECOND;
    if (!sdbs_line_add(&queue->line, task))
        return sdbs_fail_memory(error);

    const sdbs_batch *batch = task->pieces->batch;
    bool opened = batch->first == task->pieces;
    bool filled = batch->size == queue->options.max_batch_size;
    bool hurried = task->deadline != SDBS_NEVER && queue->options.max_wait;
    if (!batch->held && (opened || filled || hurried) && sdbs_dispatch_wake(scheduler, error)) {
        sdbs_line_remove(&queue->line, task);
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
    /* A held task can end the wait of the batch that it did not fit. */
    if (!code && task->state == SDBS_TASK_HELD && queue->options.max_wait)
        (void)sdbs_dispatch_wake(queue->scheduler, NULL);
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
    bool waiting = task->state < SDBS_TASK_STARTED;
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
    counts.capacity = sdbs_line_capacity(&queue->line);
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
    *stats = (sdbs_queue_stats){.counts = counts_of(queue)};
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
