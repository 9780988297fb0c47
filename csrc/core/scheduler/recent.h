/* What a queue has done lately: its last 50 to 100 batches, or fewer if those took over a minute.
 *
 * Sums are kept for two spans, and the older is dropped when a new one begins. Only work begins a
 * span, so an idle queue still shows its last. */
#ifndef SDBS_SCHEDULER_RECENT_H
#define SDBS_SCHEDULER_RECENT_H

#include <stdint.h>

/* Sums. They are doubles, so that none can overflow. */
typedef enum sdbs_figure {
    SDBS_RECENT_BATCHES,
    SDBS_RECENT_FULL,  /* batches at the limit, or that left some of their kind behind */
    SDBS_RECENT_MIXED, /* the other batches, if tasks of another kind waited */
    SDBS_RECENT_ROWS,
    SDBS_RECENT_TASKS,
    SDBS_RECENT_LOST,   /* tasks that were refused or expired */
    SDBS_RECENT_WAITED, /* nanoseconds, over the tasks */
    SDBS_RECENT_RAN,    /* nanoseconds, over the batches */
    SDBS_RECENT_TOKENS,
    SDBS_RECENT_PADDED_TOKENS,
    SDBS_FIGURES,
} sdbs_figure;

/* Starts zeroed. */
typedef struct sdbs_recent {
    double older[SDBS_FIGURES], newer[SDBS_FIGURES];
    int64_t newer_began;
} sdbs_recent;

/* The figures to add to, for something that happens at `now`. */
double *sdbs_recent_at(sdbs_recent *recent, int64_t now);
double sdbs_recent_sum(const sdbs_recent *recent, sdbs_figure figure);

#endif
