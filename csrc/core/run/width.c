#include "core/run/width.h"

#include "core/base/numbers.h"
#include "core/base/wait.h"

#define WAITS_TO_JUDGE (20 * SDBS_MILLISECOND)
/* A thread that was preempted wanted more than it got: on a crowded machine, little processor
 * time does not mean idle. */
#define LOST_PER_PREEMPTION (4 * SDBS_MILLISECOND)

/* Twice the threads must raise the rate by this factor to be doubled again. */
#define WORTH_GROWING 1.25

/* Python passes its lock on every 5 ms, so a stretch must hold several such turns. */
#define SHORTEST_STRETCH (20 * SDBS_MILLISECOND)
#define LONGEST_STRETCH (250 * SDBS_MILLISECOND)
#define FEWEST_CALLS 32
/* A trial of the wrong width loses up to half of two stretches, so these cost about 1%. */
#define FIRST_PAUSE (2 * SDBS_SECOND)
#define LONGEST_PAUSE (8 * SDBS_SECOND)
/* A rate that differs from the kept one by this factor means that the work has changed. */
#define CHANGED_WORK 1.75
/* Below this many busy cores the threads mostly wait, and not for each other. */
#define BUSY_CORES 0.5
/* Threads that fight for the lock burn less than this many cores between them. */
#define ONE_THREAD_CORES 1.7

bool sdbs_idle_while_waiting(sdbs_stretch *waits, sdbs_stretch wait) {
    waits->wall += wait.wall;
    waits->processor += wait.processor;
    waits->preemptions += wait.preemptions;
    if (waits->wall < WAITS_TO_JUDGE)
        return false;
    bool idle = waits->processor + waits->preemptions * LOST_PER_PREEMPTION < waits->wall / 2;
    *waits = (sdbs_stretch){0};
    return idle;
}

bool sdbs_may_grow(sdbs_trials *trials, sdbs_stretch *stretch, int most) {
    double rate = (double)stretch->calls * 1e9 / (double)stretch->wall;
    double before = trials->rate_before_growth;
    /* Each thread should have finished a few calls, or have had ample time to. */
    bool measured = stretch->calls >= 3L * most;
    if (before && !measured && before * (double)stretch->wall / 1e9 < 6.0 * most)
        return false;
    *stretch = (sdbs_stretch){0};
    /* A much lower rate means other work, which more threads may help with after all. */
    if (before && rate < before * WORTH_GROWING && rate > before / 3)
        return false;
    trials->rate_before_growth = measured ? rate : 0;
    return true;
}

bool sdbs_long_enough(sdbs_stretch stretch) {
    return stretch.wall >= (stretch.calls >= FEWEST_CALLS ? SHORTEST_STRETCH : LONGEST_STRETCH);
}

/* The width that might do better than `width` threads that keep `cores` busy, or `width`. */
static int narrower(int width, double cores, int working) {
    int enough = cores < ONE_THREAD_CORES ? 1 : (int)(1.5 * cores) + 1;
    return cores >= BUSY_CORES && enough <= width / 2 && enough < working ? enough : width;
}

static void change_to(sdbs_trials *trials, int narrowed) {
    trials->narrowed = narrowed;
    trials->settled = false;
}

static void end_trial(sdbs_trials *trials, double rate) {
    trials->trying = false;
    if (rate > trials->rate) {
        trials->rate = rate;
        trials->pause = FIRST_PAUSE;
        /* Narrower still may be better still. */
        trials->countdown = trials->narrowed > 1 ? 0 : trials->pause;
        return;
    }
    change_to(trials, trials->former);
    trials->pause = sdbs_min(LONGEST_PAUSE, sdbs_max(FIRST_PAUSE, 2 * trials->pause));
    trials->countdown = trials->pause;
}

void sdbs_trials_judge(sdbs_trials *trials, sdbs_stretch stretch, int working, int most) {
    int width = trials->narrowed ? trials->narrowed : most;
    double rate = (double)stretch.calls * 1e9 / (double)stretch.wall;
    trials->countdown -= stretch.wall;
    /* Calls that were under way when the width changed would be counted for the wrong one. */
    if (!trials->settled) {
        trials->settled = working <= width;
        return;
    }
    if (trials->trying) {
        end_trial(trials, rate);
        return;
    }
    bool changed = rate > trials->rate * CHANGED_WORK || rate * CHANGED_WORK < trials->rate;
    /* Uneven work changes all the time, so it only brings the next trial nearer. */
    if (changed)
        trials->countdown -= 16 * stretch.wall;
    if (trials->countdown > 0)
        return;
    int other = narrower(width, (double)stretch.processor / (double)stretch.wall, working);
    /* With a pause behind it, a narrowed pool looks at all threads again. */
    bool widen = trials->narrowed && (other == width || trials->pause > FIRST_PAUSE);
    trials->rate = rate;
    if (other == width && !widen)
        return;
    trials->trying = true;
    trials->former = trials->narrowed;
    change_to(trials, widen ? 0 : other);
}
