/* Sizes jobs by what earlier ones cost. A job's size never changes a result. */
#ifndef SDBS_RUN_PACE_H
#define SDBS_RUN_PACE_H

#include "core/plan/plan.h"

/* What one row costs when a batch asks for it. Threads update this without a lock, and a lost
 * update does no harm. */
typedef struct sdbs_row_cost {
    _Atomic double nanoseconds;
    atomic_int_least64_t rows; /* measured so far */
    bool fixed;                /* known beforehand, and not measured */
} sdbs_row_cost;

/* One per stage and pass. Starts zeroed. */
typedef struct sdbs_pace {
    sdbs_row_cost row_cost;
    int64_t elements;   /* finished so far */
    int64_t spent;      /* on them, in nanoseconds */
    double nanoseconds; /* per element, as are the bytes */
    double bytes;
} sdbs_pace;

void sdbs_pace_record(sdbs_pace *pace, int64_t elements, int64_t nanoseconds, int64_t bytes);

/* Limits `size` while few elements have been `measured`. The next ones may be far slower, and none
 * of a job's elements is delivered until all are done. */
int64_t sdbs_cautious_size(int64_t size, int64_t measured);

/* How long a job or a piece should take if its stage pays per call, which can cost a millisecond.
 */
#define SDBS_BULK_NANOSECONDS 20e6

/* How many of the `remaining` elements, for which `threads` compete, the next job should take. */
int64_t sdbs_pace_job_size(const sdbs_pace *pace, const sdbs_stage *stage, int64_t remaining,
                           int threads);

/* Whether a consumer that used up `elements` in `nanoseconds` had better make the next ones itself:
 * they are cheap, and it does too little with them for a thread to work meanwhile. */
bool sdbs_pace_outruns_threads(const sdbs_pace *pace, int64_t elements, int64_t nanoseconds);

/* Roughly the bytes that a block holds, from a sample of its rows. May enter the host. */
int64_t sdbs_weigh(const sdbs_plan *plan, const sdbs_block *block);

#endif
