#include "core/run/watch.h"

#include <sys/resource.h>
#include <time.h>

#include "core/base/numbers.h"
#include "core/run/work.h"

/* Adding up the meters takes a while in a large graph. */
#define LOOK_INTERVAL (5 * SDBS_MILLISECOND)

static int64_t processor_time(clockid_t clock) {
    struct timespec used = {0};
    clock_gettime(clock, &used);
    return used.tv_sec * SDBS_SECOND + used.tv_nsec;
}

/* Where some stage is costly, those that only move rows would count them before the work is done.
 */
static int64_t calls_so_far(const sdbs_plan *plan) {
    bool costly = sdbs_plan_root(plan)->costly;
    int64_t calls = 0;
    for (int i = 0; i < plan->count; i++) {
        if (!costly || plan->stages[i].traits.effort != SDBS_MOVES_ROWS)
            calls += atomic_load_explicit(&plan->meters[i].calls, memory_order_relaxed);
    }
    return calls;
}

static sdbs_stretch process_totals(void) {
    SDBS_ASSERT(!sdbs_holds_a_lock());
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    int64_t microseconds = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 +
                           usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
    return (sdbs_stretch){sdbs_now(), microseconds * SDBS_MICROSECOND, usage.ru_nivcsw, 0};
}

static sdbs_stretch since(sdbs_stretch before, sdbs_stretch now) {
    return (sdbs_stretch){now.wall - before.wall, now.processor - before.processor,
                          now.preemptions - before.preemptions, now.calls - before.calls};
}

static bool anyone_at_a_gate(const sdbs_plan *plan) {
    for (int i = 0; i < plan->count; i++) {
        sdbs_gate *gate = plan->stages[i].traits.gate;
        if (gate && sdbs_gate_waiting(gate))
            return true;
    }
    return false;
}

static void set_width(sdbs_pass *pass, int most) {
    sdbs_pool *pool = pass->pool;
    int narrowed = pool->trials.narrowed;
    sdbs_pool_lock(pool);
    pool->threads.limit += most - pass->most;
    pass->most = most;
    pass->width = narrowed ? (int)sdbs_min(narrowed, most) : most;
    sdbs_offer_work(pass);
    sdbs_pool_unlock(pool);
}

static bool may_grow(sdbs_pass *pass) {
    /* On a crowded machine, a function that holds the host's lock also leaves the process idle. */
    const sdbs_probe *probe = pass->options.probe;
    if (probe && probe->tries >= 4 && probe->found_taken * 4 > probe->tries * 3)
        return false;
    sdbs_stretch *start = &pass->watch.growth;
    sdbs_stretch now = {.wall = sdbs_now(), .calls = calls_so_far(pass->plan)};
    sdbs_stretch stretch = since(*start, now);
    bool grows = sdbs_may_grow(&pass->pool->trials, &stretch, pass->most);
    if (!stretch.wall)
        *start = now;
    return grows;
}

/* Every thread that may work is asleep in its work, so others would not be in the way. */
static void widen(sdbs_pass *pass) {
    sdbs_trials *trials = &pass->pool->trials;
    if (trials->narrowed) {
        *trials = (sdbs_trials){0};
        set_width(pass, pass->most);
    } else if (pass->most < SDBS_MOST_GROWN_THREADS && !anyone_at_a_gate(pass->plan) &&
               may_grow(pass)) {
        set_width(pass, (int)sdbs_min(2L * pass->most, SDBS_MOST_GROWN_THREADS));
    }
}

static void judge_wait(sdbs_pass *pass, sdbs_stretch wait) {
    sdbs_probe *probe = pass->options.probe;
    if (probe) {
        probe->wall += wait.wall;
        probe->processor += wait.processor;
    }
    if (pass->options.adaptive && sdbs_idle_while_waiting(&pass->watch.waits, wait) &&
        pass->working >= pass->width)
        widen(pass);
}

static void watch_waits(sdbs_pass *pass, bool waiting) {
    sdbs_watch *watch = &pass->watch;
    if (!waiting && !watch->wait.wall)
        return;
    sdbs_stretch now = process_totals();
    if (watch->wait.wall)
        judge_wait(pass, since(watch->wait, now));
    watch->wait = waiting ? now : (sdbs_stretch){0};
}

static void watch_rate(sdbs_pass *pass) {
    sdbs_watch *watch = &pass->watch;
    sdbs_stretch now = {.wall = sdbs_now()};
    if (now.wall < watch->next_look)
        return;
    watch->next_look = now.wall + LOOK_INTERVAL;
    now.calls = calls_so_far(pass->plan);
    if (watch->stretch.wall && !sdbs_long_enough(since(watch->stretch, now)))
        return;
    now.processor =
        processor_time(CLOCK_PROCESS_CPUTIME_ID) - processor_time(CLOCK_THREAD_CPUTIME_ID);
    sdbs_trials *trials = &pass->pool->trials;
    int before = trials->narrowed;
    if (watch->stretch.wall)
        sdbs_trials_judge(trials, since(watch->stretch, now), pass->working, pass->most);
    watch->stretch = now;
    if (trials->narrowed != before)
        set_width(pass, pass->most);
}

void sdbs_watch_pass(sdbs_pass *pass, bool waiting) {
    bool adaptive = pass->options.adaptive;
    if (adaptive && !pass->watch.growth.wall)
        pass->watch.growth = (sdbs_stretch){.wall = sdbs_now(), .calls = calls_so_far(pass->plan)};
    if (adaptive || pass->options.probe)
        watch_waits(pass, waiting);
    if (adaptive && pass->most > 1 && sdbs_plan_root(pass->plan)->calls_user)
        watch_rate(pass);
}
