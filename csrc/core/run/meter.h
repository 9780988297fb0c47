/* What one stage has cost, for Loader.stats(). Any thread may add to a meter.
 *
 * Besides the time, a meter knows what shares of it threads computed and slept. Asking the kernel
 * costs a microsecond, so those shares come from a sample of the stage's blocks. */
#ifndef SDBS_RUN_METER_H
#define SDBS_RUN_METER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct sdbs_meter {
    atomic_int_least64_t calls;
    atomic_int_least64_t nanoseconds;
    atomic_int_least64_t next_sample;
    atomic_int_least64_t sampled;   /* of `nanoseconds` */
    atomic_int_least64_t computing; /* of `sampled` */
    atomic_int_least64_t asleep;    /* of `sampled` */
} sdbs_meter;

/* This thread's totals when a sample began. */
typedef struct sdbs_sample {
    bool running;
    int64_t processor;
    int64_t sleeps;
    int64_t preemptions;
} sdbs_sample;

void sdbs_meter_begin_sample(sdbs_meter *meter, int64_t now, sdbs_sample *sample);
void sdbs_meter_end_sample(sdbs_meter *meter, int64_t elapsed, sdbs_sample *sample);

/* `part` is its `computing` or its `asleep`. */
double sdbs_meter_share(const sdbs_meter *meter, int64_t part);

#endif
