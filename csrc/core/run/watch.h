/* The consumer's measurements of a pass, by which its width changes: see width.h. All of this is
 * called without the lock, and does nothing unless the pass is adaptive. */
#ifndef SDBS_RUN_WATCH_H
#define SDBS_RUN_WATCH_H

#include "core/run/width.h"

struct sdbs_pass;

/* Starts zeroed. The first two hold running totals, as they were when something began. */
typedef struct sdbs_watch {
    sdbs_stretch wait;
    sdbs_stretch stretch;
    sdbs_stretch waits;
} sdbs_watch;

/* Call it before a wait and now and then during one, with `waiting` true, and after every read. */
void sdbs_watch_pass(struct sdbs_pass *pass, bool waiting);

#endif
