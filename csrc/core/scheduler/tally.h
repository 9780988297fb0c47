/* Counts how often each value occurred, in memory that grows only with the distinct values. */
#ifndef SDBS_SCHEDULER_TALLY_H
#define SDBS_SCHEDULER_TALLY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct sdbs_tally_entry {
    int64_t value;
    int64_t count;
} sdbs_tally_entry;

/* Starts zeroed. The entries are in ascending order of value. */
typedef struct sdbs_tally {
    sdbs_tally_entry *entries;
    int64_t length;
    int64_t room;
    double sum; /* of the values, before any rounding */
} sdbs_tally;

/* Out of memory, a new value goes uncounted: statistics never fail a task. */
void sdbs_tally_add(sdbs_tally *tally, int64_t value);
/* Rounds by at most 1 part in 32 first, so that all durations share about 1,000 entries. */
void sdbs_tally_add_duration(sdbs_tally *tally, int64_t nanoseconds);

/* False if out of memory. Either way `copy` must be freed. */
bool sdbs_tally_copy(sdbs_tally *copy, const sdbs_tally *tally);
void sdbs_tally_free(sdbs_tally *tally);

#endif
