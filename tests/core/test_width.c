/* How the width follows the work, on simulated machines. */
#include "check.h"
#include "core/base/wait.h"
#include "core/run/width.h"

#define STRETCH (20 * SDBS_MILLISECOND)

/* What `width` threads achieve: calls a second, and busy cores. */
typedef struct speed {
    double rate, cores;
} speed;

static speed holds_the_lock(int width) {
    return width == 1 ? (speed){50000, 1.0} : (speed){35000, 1.2};
}

static speed runs_in_parallel(int width) {
    return (speed){50000.0 * width, width};
}

/* A third of each call holds the lock, and more than six threads fight over it. */
static speed partly_parallel(int width) {
    double cores = width < 3 ? width : 3;
    return (speed){50000 * cores * (width > 6 ? 0.7 : 1), cores};
}

/* Faster on all threads, though it looks like work that holds the lock. */
static speed barely_parallel(int width) {
    return width == 1 ? (speed){50000, 1.0} : (speed){75000, 1.5};
}

static speed sleeps(int width) {
    return (speed){2000.0 * width, 0.01 * width};
}

/* Runs for so many seconds, and returns the mean rate. */
static double simulate(sdbs_trials *trials, speed work(int), int most, int seconds) {
    double sum = 0;
    int64_t stretches = seconds * SDBS_SECOND / STRETCH;
    for (int64_t i = 0; i < stretches; i++) {
        int width = trials->narrowed ? trials->narrowed : most;
        speed now = work(width);
        sum += now.rate;
        sdbs_stretch stretch = {STRETCH, (int64_t)(now.cores * STRETCH), 0,
                                (int64_t)(now.rate * STRETCH / 1e9)};
        sdbs_trials_judge(trials, stretch, width, most);
    }
    return sum / (double)stretches;
}

static void each_kind_of_work_gets_nearly_its_best(void) {
    CHECK(simulate(&(sdbs_trials){0}, holds_the_lock, 2, 2) > 0.98 * 50000);
    CHECK(simulate(&(sdbs_trials){0}, holds_the_lock, 16, 60) > 0.99 * 50000);
    CHECK(simulate(&(sdbs_trials){0}, runs_in_parallel, 16, 60) == 16 * 50000);
    CHECK(simulate(&(sdbs_trials){0}, partly_parallel, 64, 60) > 0.99 * 150000);
    CHECK(simulate(&(sdbs_trials){0}, barely_parallel, 16, 60) > 0.99 * 75000);
    CHECK(simulate(&(sdbs_trials){0}, sleeps, 16, 60) == 16 * 2000);
}

static void it_widens_again_when_the_work_changes(void) {
    sdbs_trials trials = {0};
    simulate(&trials, holds_the_lock, 16, 60);
    CHECK(trials.narrowed == 1);
    /* On one thread this looks just the same, so only the next trial can find it. */
    simulate(&trials, runs_in_parallel, 16, 9);
    CHECK(trials.narrowed == 0);
    simulate(&trials, holds_the_lock, 16, 1);
    CHECK(trials.narrowed == 1);
    simulate(&trials, sleeps, 16, 1);
    CHECK(trials.narrowed == 0);
}

static void only_an_idle_process_is_idle(void) {
    sdbs_stretch waits = {0};
    CHECK(!sdbs_idle_while_waiting(&waits, (sdbs_stretch){.wall = STRETCH / 2}));
    CHECK(sdbs_idle_while_waiting(&waits, (sdbs_stretch){.wall = STRETCH / 2}));
    CHECK(!sdbs_idle_while_waiting(&waits, (sdbs_stretch){STRETCH, .processor = STRETCH}));
    CHECK(!sdbs_idle_while_waiting(&waits, (sdbs_stretch){STRETCH, .preemptions = 20}));
}

/* The threads that an idle process ends with, if no more than `useful` of them help. */
static int grown(sdbs_trials *trials, int most, int useful, double calls_a_second) {
    sdbs_stretch stretch = {0};
    double calls = 0;
    for (int i = 0; i < 500 && most < SDBS_MOST_GROWN_THREADS; i++) {
        calls = (stretch.wall ? calls : 0) +
                calls_a_second * (most < useful ? most : useful) * STRETCH / 1e9;
        stretch = (sdbs_stretch){stretch.wall + STRETCH, .calls = (int64_t)calls};
        most *= sdbs_may_grow(trials, &stretch, most) ? 2 : 1;
    }
    return most;
}

static void it_grows_only_while_that_helps(void) {
    CHECK(grown(&(sdbs_trials){0}, 2, 1000, 1000) == 64);
    CHECK(grown(&(sdbs_trials){0}, 2, 1000, 0.1) == 64);
    CHECK(grown(&(sdbs_trials){0}, 2, 8, 1000) == 16);
    sdbs_trials trials = {0};
    CHECK(grown(&trials, 2, 1, 1000) == 4);
    CHECK(grown(&trials, 4, 1000, 10) == 64);
}

int main(void) {
    RUN(each_kind_of_work_gets_nearly_its_best);
    RUN(it_widens_again_when_the_work_changes);
    RUN(it_grows_only_while_that_helps);
    RUN(only_an_idle_process_is_idle);
    return 0;
}
