#include "core/run/pool.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/wait.h"
#include "core/run/work.h"

/* Starting threads again is nothing beside a pause this long. */
#define LONGEST_REST (30 * SDBS_SECOND)

static bool step(void *owner, int64_t *wake_at) {
    sdbs_pool *pool = owner;
    if (pool->pass && sdbs_work_once(pool->pass))
        return true;
    if (sdbs_pool_owes_wakes(pool)) {
        sdbs_pool_unlock(pool);
        sdbs_pool_lock(pool);
        return true;
    }
    if (!pool->pass) {
        *wake_at = pool->rest_until;
        pool->threads.stopping |= sdbs_now() >= pool->rest_until;
    }
    return false;
}

static void destroy(void *owner) {
    sdbs_pool *pool = owner;
    pthread_cond_destroy(&pool->changed);
    if (pool->pass)
        sdbs_pass_free(pool->pass);
    free(pool);
}

sdbs_pool *sdbs_pool_new(void) {
    static const sdbs_work work = {step, destroy};
    sdbs_pool *pool = calloc(1, sizeof *pool);
    if (pool) {
        sdbs_condition_init(&pool->changed);
        sdbs_threads_init(&pool->threads, "sdbs-data", 0, &work, pool);
    }
    return pool;
}

sdbs_code sdbs_pool_free(sdbs_pool *pool, int64_t grace, sdbs_error *error) {
    if (!pool || sdbs_threads_inherited(&pool->threads))
        return SDBS_OK;
    sdbs_pool_lock(pool);
    pool->threads.stopping = true;
    bool has_threads = pool->threads.alive > 0;
    sdbs_pool_wake(pool);
    sdbs_pool_unlock(pool);
    sdbs_code code =
        has_threads ? sdbs_threads_await(&pool->threads, sdbs_now() + grace, error) : SDBS_OK;
    sdbs_threads_release(&pool->threads);
    if (code != SDBS_TIMED_OUT)
        return code;
    sdbs_error_clear(error);
    return SDBS_OK;
}

bool sdbs_pool_begin(sdbs_pool *pool, sdbs_pass *pass, int limit) {
    if (sdbs_threads_inherited(&pool->threads))
        return false;
    sdbs_pool_lock(pool);
    SDBS_ASSERT(!pool->pass);
    bool usable = !pool->threads.stopping;
    if (usable) {
        pool->pass = pass;
        pool->threads.limit = limit;
        pass->pool = pool;
    }
    sdbs_pool_unlock(pool);
    return usable;
}

void sdbs_pool_rest(sdbs_pool *pool) {
    pool->pass = NULL;
    pool->rest_until = sdbs_now() + LONGEST_REST;
    /* One thread wakes to keep the time, and none starts. */
    pool->threads.limit = 0;
    sdbs_pool_wake(pool);
}

void sdbs_pool_wake(sdbs_pool *pool) {
    if (pool->summons_count < SDBS_WAKES_AT_ONCE &&
        sdbs_threads_pick(&pool->threads, &pool->summons[pool->summons_count]))
        pool->summons_count++;
}

int sdbs_pool_unlock(sdbs_pool *pool) {
    sdbs_summons summons[SDBS_WAKES_AT_ONCE];
    int count = pool->summons_count, failure = 0;
    bool announce = pool->announce;
    memcpy(summons, pool->summons, sizeof summons);
    pool->summons_count = 0;
    pool->announce = false;
    sdbs_unlock(&pool->threads.lock);
    if (announce)
        pthread_cond_broadcast(&pool->changed);
    for (int i = 0; i < count && i < SDBS_WAKES_AT_ONCE; i++) {
        int failed = sdbs_threads_summon(&pool->threads, summons[i]);
        failure = failed ? failed : failure;
    }
    return failure;
}
