/* The tasks that have a deadline and have not started, as a heap. Under the scheduler's lock. */
#ifndef SDBS_SCHEDULER_DEADLINES_H
#define SDBS_SCHEDULER_DEADLINES_H

#include "core/scheduler/task.h"

/* Starts zeroed. */
typedef struct sdbs_deadlines {
    sdbs_task **tasks; /* from index 1 */
    int64_t count;
    int64_t room;
} sdbs_deadlines;

/* False, with nothing changed, if out of memory. */
bool sdbs_deadlines_add(sdbs_deadlines *deadlines, sdbs_task *task);
/* Does nothing if the task is not among them. */
void sdbs_deadlines_remove(sdbs_deadlines *deadlines, sdbs_task *task);
/* The task that is due first, or NULL. */
sdbs_task *sdbs_deadlines_first(const sdbs_deadlines *deadlines);
void sdbs_deadlines_free(sdbs_deadlines *deadlines);

#endif
