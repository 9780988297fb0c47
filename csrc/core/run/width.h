/* Decides how many threads may work at once, from what was measured.
 *
 * More help when the consumer waits while the process is mostly idle, as on slow storage. Fewer
 * help when the user's function holds the host's lock, since threads then only get in each other's
 * way. That cannot be seen directly, so another width is tried for a moment, and the faster one is
 * kept. */
#ifndef SDBS_RUN_WIDTH_H
#define SDBS_RUN_WIDTH_H

#include <stdbool.h>
#include <stdint.h>

#define SDBS_MOST_GROWN_THREADS 64

/* What happened over a stretch of time. Times are in nanoseconds. */
typedef struct sdbs_stretch {
    int64_t wall;
    int64_t processor;
    int64_t preemptions;
    int64_t calls; /* of the stages that do the work */
} sdbs_stretch;

/* Adds one of the consumer's waits to `waits`. Once those are long enough to judge by, empties
 * them, and says whether the process was mostly idle. */
bool sdbs_idle_while_waiting(sdbs_stretch *waits, sdbs_stretch wait);

/* Starts zeroed, and lasts from pass to pass. */
typedef struct sdbs_trials {
    double rate_before_growth; /* calls a second before the threads last doubled; 0 if not known */
    int narrowed;              /* the width, or 0 for all threads */
    bool trying;               /* `narrowed` is on trial, against the next two */
    int former;
    double rate;       /* calls a second at the width that was last kept */
    bool settled;      /* the width has held since before this stretch */
    int64_t pause;     /* between trials; it grows while they change nothing */
    int64_t countdown; /* to the next one */
} sdbs_trials;

/* For a process that is idle on `most` threads: whether to double them, given the stretch since
 * they last doubled. Not if that did not help, as when they wait for a lock or for a busy machine.
 * The stretch is emptied once it has been judged. */
bool sdbs_may_grow(sdbs_trials *trials, sdbs_stretch *stretch, int most);

/* Whether a stretch is long enough to judge by. */
bool sdbs_long_enough(sdbs_stretch stretch);

/* Takes the next stretch, whose `processor` leaves out the consumer, and at whose end `working` of
 * at most `most` threads were busy. May change `narrowed`. */
void sdbs_trials_judge(sdbs_trials *trials, sdbs_stretch stretch, int working, int most);

#endif
