/* One batch of a queue, from being taken to being counted. */
#ifndef SDBS_SCHEDULER_BATCH_H
#define SDBS_SCHEDULER_BATCH_H

#include "core/scheduler/scheduler.h"

typedef struct sdbs_batch {
    sdbs_queue *queue;
    sdbs_piece *pieces; /* through `next`; after the run, those that ran come first */
    int64_t ran;        /* how many pieces did */
    int replica;        /* 0 if the queue has none */
    bool full;          /* it had no room for more */
    bool others_waited; /* tasks of another kind */
    int64_t started, ended;
} sdbs_batch;

/* Under the lock. Forms a batch around `leader`, and takes it and an idle replica. */
sdbs_batch sdbs_batch_take(sdbs_queue *queue, sdbs_piece *leader, int64_t now);
/* Inside the host, without the lock. Sets each piece's outcome. */
void sdbs_batch_run(sdbs_batch *batch);
/* Under the lock. Gives the replica back, and adds the batch to its queue's statistics. */
void sdbs_batch_end(const sdbs_batch *batch);

/* The queue whose batch this thread is running, or NULL. */
const sdbs_queue *sdbs_running_queue(void);

#endif
