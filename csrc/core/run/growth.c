#include "core/run/growth.h"

#include <sys/resource.h>

#include "core/base/wait.h"

#define WINDOW (20 * SDBS_MILLISECOND)
/* A thread that was preempted wanted more than it got: on a crowded machine, little processor
 * time does not mean idle. */
#define LOST_PER_PREEMPTION SDBS_MILLISECOND

static int64_t nanoseconds(struct timeval time) {
    return time.tv_sec * SDBS_SECOND + time.tv_usec * SDBS_MICROSECOND;
}

sdbs_usage sdbs_usage_now(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (sdbs_usage){sdbs_now(), nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime),
                        usage.ru_nivcsw};
}

bool sdbs_idle_while_waiting(sdbs_usage *window, sdbs_usage before, sdbs_usage after) {
    window->wall += after.wall - before.wall;
    window->processor += after.processor - before.processor;
    window->preemptions += after.preemptions - before.preemptions;
    if (window->wall < WINDOW)
        return false;
    bool idle = window->processor + window->preemptions * LOST_PER_PREEMPTION < window->wall / 2;
    *window = (sdbs_usage){0};
    return idle;
}
