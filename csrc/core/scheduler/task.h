/* One call to a queue: some rows that wait, run as part of a batch, and get exactly one answer.
 *
 *   HELD --> ENQUEUED --> STARTED --> FINISHED      held: waiting for room in the queue
 *     |         |                        ^
 *     +---------+-- cancel, expiry ------+
 *
 * A task too large for a batch has several pieces; it is as far along as its furthest piece, and
 * finishes with its last. Cancelling it withdraws those that still wait. */
#ifndef SDBS_SCHEDULER_TASK_H
#define SDBS_SCHEDULER_TASK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/base/error.h"

typedef enum sdbs_task_state {
    SDBS_TASK_HELD,
    SDBS_TASK_ENQUEUED,
    SDBS_TASK_STARTED,
    SDBS_TASK_FINISHED,
} sdbs_task_state;

/* Where a task's pieces differ, the later outcome in this list is the task's. */
typedef enum sdbs_outcome {
    SDBS_TASK_COMPLETED,
    SDBS_TASK_FAILED,
    SDBS_TASK_CANCELLED,
    SDBS_TASK_EXPIRED,
    SDBS_TASK_REJECTED,
    SDBS_OUTCOMES,
} sdbs_outcome;

/* What a caller can wait for, as bits. An answer also ends the wait for acceptance. */
typedef enum sdbs_news { SDBS_TASK_ACCEPTED = 1, SDBS_TASK_ANSWERED = 2 } sdbs_news;

typedef struct sdbs_piece {
    struct sdbs_task *task;
    struct sdbs_lane *lane; /* NULL unless it waits */
    struct sdbs_piece *previous, *next;
    int64_t start; /* within the task */
    int64_t size;
    int64_t tokens; /* its share of the task's */
    sdbs_outcome outcome;
    bool held;
    bool urgent;                  /* one of the scheduler's own threads waits for it */
    bool chosen;                  /* for the batch that is being formed */
    bool taken_first, taken_last; /* of its task's pieces */
    bool partly_answered; /* set by the host: its caller has seen results, so it cannot be rerun */
} sdbs_piece;

typedef struct sdbs_task {
    /* The submitter's to set. */
    void *handle;
    uint64_t kind;    /* only tasks of one kind share a batch */
    int64_t priority; /* higher goes first */
    int64_t deadline;
    double created; /* seconds on the scheduler's clock; NaN for the monotonic one */

    /* Under the scheduler's lock. */
    struct sdbs_queue *queue;
    sdbs_task_state state;
    sdbs_outcome outcome;
    unsigned blocks_until; /* the news for which one of the scheduler's threads waits, or 0 */
    int64_t submitted;
    int64_t waiting_pieces;
    int64_t unfinished_pieces;
    int64_t deadline_place; /* in the scheduler's heap, or 0 */
    struct sdbs_task *next; /* in a list of finished tasks */

    /* Callers wait on a lock of their own, so that waking many does not jam the scheduler's. */
    pthread_mutex_t lock;
    pthread_cond_t told;
    atomic_uint news;
    atomic_int references;

    int64_t size;
    int64_t length; /* of its longest row */
    int64_t piece_count;
    sdbs_piece pieces[];
} sdbs_task;

/* The size of a task. If its rows have no length, the last two are 0. */
typedef struct sdbs_extent {
    int64_t rows;
    int64_t length; /* of the longest */
    int64_t tokens; /* the sum of their lengths */
} sdbs_extent;

/* With one reference, no deadline, and pieces of up to `piece_size` rows. NULL if out of memory. */
sdbs_task *sdbs_task_create(sdbs_extent extent, int64_t piece_size);
void sdbs_task_retain(sdbs_task *task);
void sdbs_task_release(sdbs_task *task);

/* The teller holds a reference. */
void sdbs_task_tell(sdbs_task *task, sdbs_news news);
bool sdbs_task_heard(const sdbs_task *task, sdbs_news news);
/* Leaves the host, and fails only on an interrupt. Callers use sdbs_queue_await. */
sdbs_code sdbs_task_listen(sdbs_task *task, sdbs_news news, sdbs_error *error);

#endif
