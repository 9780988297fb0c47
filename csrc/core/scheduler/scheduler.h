/* Runs the batches of several queues, as many at a time as keep one serial device just busy.
 *
 * A thread that finds a batch ready enters the host before it chooses one, so tasks go on
 * gathering while it waits its turn there. One more thread, the alarm, starts with the first
 * deadline and fails late tasks even while all the others are busy.
 *
 * Lock order: `threads.lock`, which guards the scheduler and its queues; then `alarm.lock` or a
 * task's. In a forked child every call fails with SDBS_CLOSED, or does nothing. */
#ifndef SDBS_SCHEDULER_SCHEDULER_H
#define SDBS_SCHEDULER_SCHEDULER_H

#include "core/scheduler/controller.h"
#include "core/scheduler/deadlines.h"
#include "core/scheduler/gate.h"
#include "core/scheduler/queue.h"
#include "core/scheduler/threads.h"

typedef struct sdbs_scheduler_options {
    int threads;
    int in_flight;
    double target_pending;
    int64_t average_over;
    double full_batch_boost; /* seconds */
    /* Inside the host. Negative to skip the sample. If NULL, those at `device` are counted. */
    double (*pending)(void *handle);
    void *handle;
} sdbs_scheduler_options;

typedef struct sdbs_scheduler_stats {
    sdbs_controller controller;
    int in_flight;
    int64_t batches;
} sdbs_scheduler_stats;

struct sdbs_scheduler {
    sdbs_scheduler_options options;
    sdbs_gate device;

    sdbs_threads threads;
    pthread_cond_t drained;
    sdbs_queue *queues;
    sdbs_scheduler_stats stats;
    int busy;      /* threads that run a batch under the limit, or answer for one */
    int blocked;   /* threads that wait for another task of this scheduler */
    int starved;   /* places under the limit that have found nothing to run */
    bool choosing; /* a thread is entering the host, to take a batch there */
    int64_t unanswered;
    sdbs_deadlines deadlines;
    bool closed;
    bool released;

    sdbs_threads alarm;
    int64_t alarm_at; /* under alarm.lock */
};

/* NULL if out of memory. No thread starts before there is work. */
sdbs_scheduler *sdbs_scheduler_create(const char *name, const sdbs_scheduler_options *options);
/* Never waits for a batch. The scheduler is freed when its last thread has left. */
void sdbs_scheduler_release(sdbs_scheduler *scheduler);

/* Closes every queue, and then waits for the threads to leave too. */
sdbs_code sdbs_scheduler_close(sdbs_scheduler *scheduler, sdbs_error *error);
/* Closes every queue and cancels what has not started, without waiting. */
void sdbs_scheduler_abandon(sdbs_scheduler *scheduler);

sdbs_code sdbs_scheduler_read_stats(sdbs_scheduler *scheduler, sdbs_scheduler_stats *stats,
                                    sdbs_error *error);
/* Fails in a forked child. */
sdbs_code sdbs_scheduler_check(const sdbs_scheduler *scheduler, sdbs_error *error);
/* Whether the caller is one of the threads that run batches. */
bool sdbs_scheduler_is_current(const sdbs_scheduler *scheduler);

#endif
