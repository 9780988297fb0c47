/* Which of a scheduler's queues and lanes the next batch comes from. Under the scheduler's lock.
 *
 * What one of the scheduler's own threads waits for goes first, then the highest priority, then the
 * oldest. A batch needs a place: one under the in-flight limit or, if its queue has replicas, a
 * replica that is idle. Replicas each have their own device, so the limit does not count them. */
#ifndef SDBS_SCHEDULER_CHOICE_H
#define SDBS_SCHEDULER_CHOICE_H

#include "core/scheduler/scheduler.h"

typedef struct sdbs_choice {
    sdbs_queue *queue;
    sdbs_piece *leader; /* NULL if no batch can start now */
    int64_t ready_at;   /* when the next lane stops waiting for company */
} sdbs_choice;

sdbs_choice sdbs_choose(const sdbs_scheduler *scheduler, int64_t now);

/* Places under the in-flight limit. Negative just after the limit has fallen. */
int sdbs_free_places(const sdbs_scheduler *scheduler);
/* Whether any batch at all could have a place. */
bool sdbs_has_any_place(const sdbs_scheduler *scheduler);
/* Whether the lane has enough for a whole batch. */
bool sdbs_lane_is_full(const sdbs_queue *queue, const sdbs_lane *lane);

#endif
