#include "core/base/lock.h"

#ifdef SDBS_DEBUG
#define MOST_HELD 8

static _Thread_local const pthread_mutex_t *held[MOST_HELD];
static _Thread_local int held_count;

static int place_of(const pthread_mutex_t *mutex) {
    int place = held_count - 1;
    while (place >= 0 && held[place] != mutex)
        place--;
    return place;
}

void sdbs_lock(pthread_mutex_t *mutex) {
    SDBS_ASSERT(!sdbs_holds(mutex) && held_count < MOST_HELD);
    pthread_mutex_lock(mutex);
    held[held_count++] = mutex;
}

void sdbs_unlock(pthread_mutex_t *mutex) {
    int place = place_of(mutex);
    SDBS_ASSERT(place >= 0);
    held[place] = held[--held_count];
    pthread_mutex_unlock(mutex);
}

bool sdbs_holds(const pthread_mutex_t *mutex) {
    return place_of(mutex) >= 0;
}

bool sdbs_holds_a_lock(void) {
    return held_count > 0;
}
#endif
