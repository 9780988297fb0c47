#include "core/base/wait.h"

#include <time.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/numbers.h"

#define INTERRUPT_CHECK_INTERVAL (50 * SDBS_MILLISECOND)

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SDBS_SECOND + now.tv_nsec;
}

int64_t sdbs_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

int64_t sdbs_now_roughly(void) {
    return read_clock(CLOCK_MONOTONIC_COARSE);
}

void sdbs_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void sdbs_sleep(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline) {
    SDBS_ASSERT(sdbs_holds(lock));
    if (deadline == SDBS_NEVER) {
        pthread_cond_wait(condition, lock);
        return;
    }
    struct timespec until = {.tv_sec = deadline / SDBS_SECOND, .tv_nsec = deadline % SDBS_SECOND};
    pthread_cond_timedwait(condition, lock, &until);
}

sdbs_code sdbs_wait(sdbs_waiter *waiter, pthread_cond_t *condition, pthread_mutex_t *lock,
                    sdbs_error *error) {
    int64_t now = sdbs_now();
    if (now >= waiter->deadline)
        return sdbs_fail(error, SDBS_TIMED_OUT, "timed out");
    if (!waiter->next_check)
        waiter->next_check = now + INTERRUPT_CHECK_INTERVAL;
    if (now < waiter->next_check) {
        sdbs_sleep(condition, lock, sdbs_min(waiter->deadline, waiter->next_check));
        return SDBS_OK;
    }
    waiter->next_check = 0;
    sdbs_unlock(lock);
    sdbs_code code = sdbs_host_interrupted(error);
    sdbs_lock(lock);
    return code;
}
