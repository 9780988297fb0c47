/* The consumer's measurements of a pass, by which its width changes if it is adaptive: see
 * width.h. */
#ifndef SDBS_RUN_WATCH_H
#define SDBS_RUN_WATCH_H

#include "core/run/width.h"

struct sdbs_pass;

/* Starts zeroed. The first three hold running totals, as they were when something began. */
typedef struct sdbs_watch {
    sdbs_stretch wait;
    sdbs_stretch stretch;
    sdbs_stretch growth;
    sdbs_stretch waits;
    int64_t next_look;
} sdbs_watch;

/* Without the lock. Call it before a wait and now and then during one, with `waiting` true, and
 * after every read. */
void sdbs_watch_pass(struct sdbs_pass *pass, bool waiting);

#endif
