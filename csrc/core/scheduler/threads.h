/* The scheduler's threads, which run both the jobs of a dataset's pass and the batches of queues.
 *
 * The owner keeps its own work, under `lock`, and says what one step of it is. Threads start when
 * there is work and nobody idle, and sleep when there is none. The thread that slept last is woken
 * first, since its caches are the warmest. They outlive a stop for as long as
 * a user's function keeps them, so the owner is freed by whoever leaves last.
 *
 * Lock order: `lock`, then a buffer pool's. Nothing else is taken under it. */
#ifndef SDBS_SCHEDULER_THREADS_H
#define SDBS_SCHEDULER_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/base/error.h"

typedef struct sdbs_work {
    /* Called and returns with the lock held, outside the host. Runs one job, unlocking meanwhile,
     * and returns true; or returns false without ever unlocking, to sleep until a wake or until
     * `*wake_at`, which starts as SDBS_NEVER. */
    bool (*step)(void *owner, int64_t *wake_at);
    /* Frees the owner, once it has let go and the last thread has left. No lock is held. */
    void (*destroy)(void *owner);
} sdbs_work;

/* Lives inside its owner. Read the fields under `lock`; only `limit` and `alive` may be written. */
typedef struct sdbs_threads {
    pthread_mutex_t lock;
    int limit;
    int started;
    int alive;
    int woken;    /* picked from their sleep, and not yet running */
    int starting; /* picked to start, and not yet running */
    bool stopping;
    bool released;
    unsigned generation;
    pthread_cond_t gone;
    struct sdbs_thread *all;
    struct sdbs_thread *sleepers;
    const sdbs_work *work;
    void *owner;
    char name[16];
} sdbs_threads;

void sdbs_threads_init(sdbs_threads *threads, const char *name, int limit, const sdbs_work *work,
                       void *owner);

/* Under the lock. Gets one more thread to look for work, if the limit allows. Fails only if a
 * thread could not be started and there is no other; `error` may be NULL. */
sdbs_code sdbs_threads_wake(sdbs_threads *threads, sdbs_error *error);

/* The same in two steps, so that the system call is made without the lock. */
typedef struct sdbs_summons {
    struct sdbs_thread *sleeper; /* or NULL, to start a thread */
    int number;
} sdbs_summons;

/* Under the lock. False if no thread sleeps, and no more may start. */
bool sdbs_threads_pick(sdbs_threads *threads, sdbs_summons *summons);
/* Without the lock. Returns 0, or the errno for which a thread could not start. */
int sdbs_threads_summon(sdbs_threads *threads, sdbs_summons summons);

/* Under the lock. Each thread leaves when its step next finds nothing to do. */
void sdbs_threads_stop(sdbs_threads *threads);

/* Without the lock, after a stop. Waits until every thread has left, or fails at `deadline` or
 * on an interrupt. Returns at once on one of these threads. */
sdbs_code sdbs_threads_await(sdbs_threads *threads, int64_t deadline, sdbs_error *error);

/* Without the lock. Stops, and lets go of the owner, which may be destroyed before this returns. */
void sdbs_threads_release(sdbs_threads *threads);

/* Without the lock. For a thread from elsewhere that uses the owner, and has added itself to
 * `alive` for that time. The owner may be destroyed before this returns. */
void sdbs_threads_leave(sdbs_threads *threads);

/* True in a forked child, where nothing else here but a release may be called. */
bool sdbs_threads_inherited(const sdbs_threads *threads);

/* The threads that the caller is one of, or NULL. */
sdbs_threads *sdbs_threads_current(void);

#endif
