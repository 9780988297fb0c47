#include "core/run/pace.h"

#include "core/base/host.h"
#include "core/base/numbers.h"

/* A hand-off between threads costs 10 to 30 microseconds, and more if the host changes hands. */
#define HAND_OFF_NANOSECONDS 50e3
#define CHEAP_NANOSECONDS 100e3
#define JOB_NANOSECONDS 250e3
#define HOST_JOB_NANOSECONDS 1e6
#define JOB_BYTES ((double)(2 << 20))
#define MOST_ELEMENTS 8192
#define WEIGHED_ROWS 3

void sdbs_pace_record(sdbs_pace *pace, int64_t elements, int64_t nanoseconds, int64_t bytes) {
    if (elements == 0)
        return;
    double weight = pace->elements ? 0.25 : 1;
    pace->nanoseconds += weight * ((double)nanoseconds / (double)elements - pace->nanoseconds);
    pace->bytes += weight * ((double)bytes / (double)elements - pace->bytes);
    pace->elements += elements;
    pace->spent += nanoseconds;
}

int64_t sdbs_cautious_size(int64_t size, int64_t measured) {
    return sdbs_min(size, 1 + measured / 8);
}

int64_t sdbs_pace_job_size(const sdbs_pace *pace, const sdbs_stage *stage, int64_t remaining,
                           int threads) {
    if (pace->elements == 0)
        return 1;
    double duration = stage->calls_host ? HOST_JOB_NANOSECONDS : JOB_NANOSECONDS;
    if (stage->pays_per_call)
        duration = SDBS_BULK_NANOSECONDS;
    int64_t size = sdbs_min(MOST_ELEMENTS, (int64_t)(duration / (pace->nanoseconds + 1)));
    size = sdbs_min(size, (int64_t)(JOB_BYTES / (pace->bytes + 1)));
    if (stage->costly)
        size = sdbs_cautious_size(size, pace->elements);
    /* The last jobs shrink, so that the threads finish together. */
    if (size < remaining)
        size = sdbs_min(size, sdbs_divide_up(remaining, sdbs_max(1, threads)));
    return sdbs_max(1, sdbs_min(size, remaining));
}

bool sdbs_pace_outruns_threads(const sdbs_pace *pace, int64_t elements, int64_t nanoseconds) {
    double use = (double)nanoseconds / (double)sdbs_max(1, elements);
    /* Over the whole pass, since one job pays for a chunk of rows that the next few get free. */
    double cost = (double)pace->spent / (double)sdbs_max(1, pace->elements);
    /* The margin is for the way back: objects from another core take longer to use. */
    return use < HAND_OFF_NANOSECONDS && use < 4 * cost && cost < CHEAP_NANOSECONDS;
}

static int64_t weigh_row(const sdbs_plan *plan, const sdbs_row *row) {
    int64_t bytes = sizeof *row;
    if (row->table) {
        bytes += sdbs_row_bytes(row);
    } else if (row->handle) {
        sdbs_host_enter();
        bytes += plan->functions->weigh(row->handle);
    }
    return bytes;
}

int64_t sdbs_weigh(const sdbs_plan *plan, const sdbs_block *block) {
    int64_t samples = sdbs_min(block->count, WEIGHED_ROWS), bytes = 0;
    for (int64_t i = 0; i < samples; i++)
        bytes += weigh_row(plan, &block->rows[i * block->count / samples]);
    return samples ? bytes / samples * block->count : 0;
}
