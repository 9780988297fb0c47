/* A queue gathers calls to one of the host's functions into batches, for a scheduler to run.
 *
 * Every task that a submit takes is answered exactly once, by whichever thread finishes it. The
 * counts are up to date before the answer, and a close returns only after it. */
#ifndef SDBS_SCHEDULER_QUEUE_H
#define SDBS_SCHEDULER_QUEUE_H

#include "core/scheduler/forming.h"
#include "core/scheduler/recent.h"
#include "core/scheduler/tally.h"

typedef struct sdbs_scheduler sdbs_scheduler;

/* Each is called inside the host, with no lock held. */
typedef struct sdbs_queue_host {
    /* Just before each piece runs. False if the task's caller has given up. */
    bool (*start)(const sdbs_piece *piece);
    /* Runs `count` pieces, linked through `next`, as a batch of `rows` rows: more than they have
     * under fixed batch sizes. Keeps each piece's result, or fails and keeps none. */
    sdbs_code (*run)(void *handle, int replica, sdbs_piece *pieces, int64_t count, int64_t rows,
                     sdbs_error *error);
    /* Keeps `error` for the tasks of these pieces. */
    void (*fail)(sdbs_piece *pieces, int64_t count, sdbs_error *error);
    /* Hands each task of the list its outcome. The core is then done with the tasks' handles. */
    void (*answer)(sdbs_task *tasks);
} sdbs_queue_host;

typedef struct sdbs_queue_options {
    const sdbs_queue_host *host;
    void *handle; /* this and `limits.sizes` must last while any task is unanswered */
    sdbs_batch_limits limits;
    int64_t max_enqueued_batches; /* there is room for the rows of so many full batches */
    int64_t max_wait;
    int64_t priority; /* added to each task's */
    int replicas;     /* each runs one batch at a time; 0 for one function that may run many */
    bool split;
    bool isolate_errors;
} sdbs_queue_options;

typedef struct sdbs_queue_counts {
    int64_t outcomes[SDBS_OUTCOMES];
    int64_t enqueued_tasks;
    int64_t running_tasks;
    int64_t capacity;
    int64_t tokens, padded_tokens; /* that have been run */
} sdbs_queue_counts;

typedef struct sdbs_queue_stats {
    sdbs_queue_counts counts;
    sdbs_tally batch_sizes;
    sdbs_tally waits; /* of each task, from its submit to its start */
    sdbs_tally runs;  /* of each batch */
    sdbs_recent recent;
} sdbs_queue_stats;

/* What changes is under the scheduler's lock. */
typedef struct sdbs_queue {
    sdbs_scheduler *scheduler;
    struct sdbs_queue *next;
    sdbs_queue_options options;
    sdbs_line line;
    sdbs_queue_stats stats;
    int64_t unanswered;
    bool closed;
    bool closed_itself; /* and not only along with its scheduler */
    bool released;
    int idle_replicas;
    bool replica_is_busy[];
} sdbs_queue;

/* The scheduler must be released after its queues. NULL on failure. */
sdbs_queue *sdbs_queue_create(sdbs_scheduler *scheduler, const sdbs_queue_options *options,
                              sdbs_error *error);
/* The queue is freed once its tasks are answered. */
void sdbs_queue_release(sdbs_queue *queue);

/* A task for this queue, or NULL if it cannot take one so large. */
sdbs_task *sdbs_queue_new_task(const sdbs_queue *queue, sdbs_extent extent, sdbs_error *error);
/* Never waits. Without room the task is held until there is some, or refused unless `hold`. */
sdbs_code sdbs_queue_submit(sdbs_queue *queue, sdbs_task *task, bool hold, sdbs_error *error);
/* Fails on an interrupt, and with SDBS_DEADLOCK if no thread would be left to run the task. */
sdbs_code sdbs_queue_await(sdbs_queue *queue, sdbs_task *task, sdbs_news news, sdbs_error *error);
/* Makes the same check for a caller that will wait by other means, as in an event loop. */
sdbs_code sdbs_queue_await_elsewhere(sdbs_queue *queue, sdbs_task *task, sdbs_error *error);
/* Withdraws the pieces that have not started, and returns whether there were any. The task is then
 * answered as cancelled, as soon as none of it runs. */
bool sdbs_queue_cancel(sdbs_queue *queue, sdbs_task *task);

/* Refuses new and held tasks, and waits for the others, unless the caller is one of the scheduler's
 * threads. Fails only on an interrupt. */
sdbs_code sdbs_queue_close(sdbs_queue *queue, sdbs_error *error);

sdbs_code sdbs_queue_read_counts(sdbs_queue *queue, sdbs_queue_counts *counts, sdbs_error *error);
/* On success the caller frees `stats`. */
sdbs_code sdbs_queue_read_stats(sdbs_queue *queue, sdbs_queue_stats *stats, sdbs_error *error);
void sdbs_queue_stats_free(sdbs_queue_stats *stats);

#endif
