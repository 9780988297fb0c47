#include "core/run/probe.h"

#include <stdbool.h>

#include "core/base/numbers.h"

/* The interval grows by this with each try: a short pass gets enough, and a long one pays little.
 */
#define STEP (SDBS_MILLISECOND / 2)
#define LONGEST_INTERVAL (25 * SDBS_MILLISECOND)
#define FREE_HOST_NANOSECONDS (50 * SDBS_MICROSECOND)

sdbs_code sdbs_probe_wait(sdbs_probe *probe, sdbs_waiter *waiter, pthread_cond_t *condition,
                          pthread_mutex_t *lock, sdbs_error *error) {
    if (!probe)
        return sdbs_wait(waiter, condition, lock, error);
    int64_t interval = sdbs_min(STEP * (probe->tries + 1), LONGEST_INTERVAL);
    /* As a wait begins, the host is free only because the consumer has just left it. */
    if (!waiter->next_check)
        probe->waited = sdbs_min(probe->waited, interval - STEP / 2);
    int64_t start = sdbs_now();
    bool due = probe->waited >= interval;
    waiter->next_check = due ? start : start + interval - probe->waited;
    sdbs_code code = sdbs_wait(waiter, condition, lock, error);
    int64_t elapsed = sdbs_now() - start;
    probe->waited = due ? 0 : probe->waited + elapsed;
    if (due) {
        probe->tries++;
        probe->found_taken += elapsed > FREE_HOST_NANOSECONDS;
    }
    return code;
}
