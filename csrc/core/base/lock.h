/* Mutexes. A debug build remembers which ones each thread holds, so that code can assert it. */
#ifndef SDBS_BASE_LOCK_H
#define SDBS_BASE_LOCK_H

#include <pthread.h>
#include <stdbool.h>

#include "core/base/assert.h"

#ifdef SDBS_DEBUG
void sdbs_lock(pthread_mutex_t *mutex);
void sdbs_unlock(pthread_mutex_t *mutex);
bool sdbs_holds(const pthread_mutex_t *mutex);
bool sdbs_holds_a_lock(void);
#else
static inline void sdbs_lock(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex);
}

static inline void sdbs_unlock(pthread_mutex_t *mutex) {
    pthread_mutex_unlock(mutex);
}
#endif

#endif
