#include "core/run/meter.h"

#include <sys/resource.h>
#include <time.h>

#include "core/base/numbers.h"
#include "core/base/wait.h"

#define SAMPLE_INTERVAL (2 * SDBS_MILLISECOND)
/* Generous, so that a crowded machine is not taken for slow storage. */
#define LOST_PER_PREEMPTION (10 * SDBS_MILLISECOND)

static sdbs_sample thread_totals(void) {
    struct rusage usage = {0};
    struct timespec used = {0};
    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (sdbs_sample){true, used.tv_sec * SDBS_SECOND + used.tv_nsec, usage.ru_nvcsw,
                         usage.ru_nivcsw};
}

void sdbs_meter_begin_sample(sdbs_meter *meter, int64_t now, sdbs_sample *sample) {
    atomic_store_explicit(&meter->next_sample, now + SAMPLE_INTERVAL, memory_order_relaxed);
    *sample = thread_totals();
}

void sdbs_meter_end_sample(sdbs_meter *meter, int64_t elapsed, sdbs_sample *sample) {
    sdbs_sample after = thread_totals();
    int64_t computed = sdbs_min(after.processor - sample->processor, elapsed);
    int64_t awake = computed + (after.preemptions - sample->preemptions) * LOST_PER_PREEMPTION;
    meter->sampled += elapsed;
    meter->computing += computed;
    if (after.sleeps > sample->sleeps)
        meter->asleep += sdbs_max(0, elapsed - awake);
    sample->running = false;
}

double sdbs_meter_share(const sdbs_meter *meter, int64_t part) {
    return (double)part / (double)sdbs_max(1, meter->sampled);
}
