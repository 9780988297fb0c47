/* A loader's threads. They serve one pass at a time, and rest between passes, so that an epoch does
 * not begin by starting them, or by learning again how many of them help.
 *
 * The pool's lock guards its pass. No system call is made under it: whoever holds it only notes
 * whom to wake, and that is done as it unlocks. */
#ifndef SDBS_RUN_POOL_H
#define SDBS_RUN_POOL_H

#include "core/base/lock.h"
#include "core/run/width.h"
#include "core/scheduler/threads.h"

/* Each thread that is woken wakes others, so one need not wake many. */
#define SDBS_WAKES_AT_ONCE 2

typedef struct sdbs_pool {
    sdbs_threads threads;
    pthread_cond_t changed; /* for whoever waits on a ring, or for the threads to leave a pass */
    struct sdbs_pass *pass; /* NULL while it rests */
    int64_t rest_until;     /* then its threads leave */
    sdbs_trials trials;     /* the consumer's */
    /* What the holder of the lock is going to do as it unlocks. */
    sdbs_summons summons[SDBS_WAKES_AT_ONCE];
    int summons_count;
    bool announce;
} sdbs_pool;

/* NULL if out of memory. */
sdbs_pool *sdbs_pool_new(void);
/* Stops the threads, and waits up to `grace` for them. The last to leave frees the pool, and the
 * pass if it still has one. Takes NULL, and a pool that a fork inherited. Fails only if the wait is
 * interrupted. */
sdbs_code sdbs_pool_free(sdbs_pool *pool, int64_t grace, sdbs_error *error);

/* Gives the pool a pass. False if its threads have left, or stayed behind in a fork. */
bool sdbs_pool_begin(sdbs_pool *pool, struct sdbs_pass *pass, int limit);
/* Under the lock, once no thread is in the pass. */
void sdbs_pool_rest(sdbs_pool *pool);

static inline void sdbs_pool_lock(sdbs_pool *pool) {
    sdbs_lock(&pool->threads.lock);
}

/* Returns 0, or the errno for which a thread could not start. */
int sdbs_pool_unlock(sdbs_pool *pool);

/* Under the lock. Has one more thread look for work, if the limit allows. */
void sdbs_pool_wake(sdbs_pool *pool);

/* Under the lock. Wakes all who wait on `changed`. */
static inline void sdbs_pool_announce(sdbs_pool *pool) {
    SDBS_ASSERT(sdbs_holds(&pool->threads.lock));
    pool->announce = true;
}

/* Whether an unlock is due before the holder may sleep. */
static inline bool sdbs_pool_owes_wakes(const sdbs_pool *pool) {
    return pool->summons_count || pool->announce;
}

#endif
