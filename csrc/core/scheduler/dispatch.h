/* What the scheduler's threads do, and the steps that queues share with them.
 *
 * A task ends in two steps: it is finished under the lock, which decides its outcome and puts it on
 * a list, and the list is then answered with the lock dropped. */
#ifndef SDBS_SCHEDULER_DISPATCH_H
#define SDBS_SCHEDULER_DISPATCH_H

#include "core/scheduler/scheduler.h"

/* Starts zeroed. */
typedef struct sdbs_finished {
    sdbs_task *first, *last;
} sdbs_finished;

/* The steps of the scheduler's threads and of its alarm. */
bool sdbs_dispatch_step(void *owner, int64_t *wake_at);
bool sdbs_dispatch_alarm_step(void *owner, int64_t *wake_at);

/* All of these are called, and return, with the scheduler's lock held. */

/* Gets a thread to look at the batches, if it could take one. `error` may be NULL. */
sdbs_code sdbs_dispatch_wake(sdbs_scheduler *scheduler, sdbs_error *error);
/* Makes sure that the alarm rings by `deadline`. `error` may be NULL. */
sdbs_code sdbs_dispatch_set_alarm(sdbs_scheduler *scheduler, int64_t deadline, sdbs_error *error);

/* For one of the scheduler's own threads that is about to wait for `news`: gets another to run the
 * task, or fails with SDBS_DEADLOCK. With no `news` the wait is out of sight, and is taken to last
 * until this thread's batch ends. */
sdbs_code sdbs_dispatch_block_on(sdbs_task *task, unsigned news, sdbs_error *error);

/* Counts a task that has ended or was refused. */
void sdbs_dispatch_count(sdbs_queue *queue, sdbs_outcome outcome);
/* Takes out the pieces of a task that still wait, and finishes it unless others are running. */
void sdbs_dispatch_withdraw(sdbs_task *task, sdbs_outcome outcome, sdbs_finished *finished);
/* Closes the queue, and finishes its tasks that are no further than `state`. */
void sdbs_dispatch_shut(sdbs_queue *queue, sdbs_task_state state, sdbs_outcome outcome,
                        sdbs_finished *finished);
/* Drops the lock meanwhile, after which the tasks' queues may be gone. */
void sdbs_dispatch_answer(sdbs_scheduler *scheduler, const sdbs_finished *finished);

/* Frees the queue if it is released and has no task. */
void sdbs_dispatch_collect(sdbs_queue *queue);
/* Stops the threads if the scheduler is closed and has no task. */
void sdbs_dispatch_wind_down(sdbs_scheduler *scheduler);
/* Waits for `*unanswered` to reach zero, unless the caller is one of the scheduler's threads. */
sdbs_code sdbs_dispatch_drain(sdbs_scheduler *scheduler, const int64_t *unanswered,
                              sdbs_error *error);

#endif
