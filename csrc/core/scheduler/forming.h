/* Which waiting pieces go into a batch. Under the scheduler's lock.
 *
 * A batch is formed around a leader, which is always in it, so nothing starves. The leader is the
 * first of its lane unless another is urgent. Pieces follow in the lane's order, or else by length:
 * then the batch is the run of lengths around the leader's that does the most real work for its
 * cost, and lower priorities fill it up without making it longer. */
#ifndef SDBS_SCHEDULER_FORMING_H
#define SDBS_SCHEDULER_FORMING_H

#include "core/scheduler/line.h"

typedef struct sdbs_batch_limits {
    int64_t rows;
    int64_t tokens; /* rows times the longest length; INT64_MAX for no limit */
    const int64_t
        *sizes;     /* the only numbers of rows to run: NULL, or ascending to `rows` or more */
    bool by_length; /* must be set if `tokens` limits */
} sdbs_batch_limits;

/* How many rows are run for `rows` real ones. */
int64_t sdbs_rows_run(const sdbs_batch_limits *limits, int64_t rows);
/* The most rows of this length that one batch holds, which may be 0. */
int64_t sdbs_most_rows(const sdbs_batch_limits *limits, int64_t length);

/* Marks the pieces of a batch as chosen, and returns how many. The leader has been admitted. Others
 * join it up to `rows` rows in all, which is at most the limit. */
int64_t sdbs_form_batch(const sdbs_batch_limits *limits, sdbs_piece *leader, int64_t rows);

#endif
