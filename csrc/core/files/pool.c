#include "core/files/pool.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/sorted.h"
#include "core/base/wait.h"

/* Reading is in order once so many positions in a row have each gone a short step forward. Threads
 * finish out of turn, so from one call to the next it is enough to stay near the same chunk. */
#define STREAK 8
#define LONGEST_STEP 4096
/* In order, at least two chunks are fetched ahead, and more until they hold so many bytes. */
#define BYTES_AHEAD (INT64_C(64) << 20)
/* Fewer than these may be somebody looking at a few rows. */
#define MOST_WASTED 16
#define MOST_REQUESTS 256

typedef enum { QUEUED, LOADING, READY } progress;

typedef struct sdbs_resident {
    int64_t chunk;
    progress progress;
    sdbs_loaded loaded; /* until it is ready, the bytes set aside for it */
    bool expected;
    int64_t later_bytes; /* 0 once it is needed */
    int users;
    int64_t rows_used;
    int64_t last_use;
    struct sdbs_resident *newer;
    struct sdbs_resident *older; /* once it has left the pool: the next to be dropped */
    struct sdbs_resident *next_queued;
} resident;

static void lock(sdbs_pool *pool) {
    sdbs_lock(&pool->threads.lock);
}

/* Unlocks, and then frees those that have left the pool. */
static void unlock(sdbs_pool *pool, resident *gone) {
    sdbs_unlock(&pool->threads.lock);
    for (resident *next; gone; gone = next) {
        next = gone->older;
        if (gone->loaded.value)
            pool->calls->drop(gone->loaded.value);
        free(gone);
    }
}

static void unlink_resident(sdbs_pool *pool, const resident *one) {
    *(one->newer ? &one->newer->older : &pool->newest) = one->older;
    *(one->older ? &one->older->newer : &pool->oldest) = one->newer;
}

static void link_as_newest(sdbs_pool *pool, resident *one) {
    one->last_use = pool->uses;
    one->newer = NULL;
    one->older = pool->newest;
    *(pool->newest ? &pool->newest->newer : &pool->oldest) = one;
    pool->newest = one;
}

static void touch(sdbs_pool *pool, resident *one) {
    unlink_resident(pool, one);
    link_as_newest(pool, one);
}

static void set_later(sdbs_pool *pool, resident *one, int64_t bytes) {
    pool->later_bytes += bytes - one->later_bytes;
    one->later_bytes = bytes;
}

static int64_t room_for(const sdbs_pool *pool, int64_t chunk) {
    return pool->chunks[chunk].kept ? pool->chunks[chunk].bytes : 0;
}

static bool has_room(const sdbs_pool *pool, int64_t chunk) {
    return room_for(pool, chunk) <= pool->memory - pool->counts.held_bytes;
}

static resident *admit(sdbs_pool *pool, int64_t chunk, progress progress) {
    resident *one = malloc(sizeof *one);
    if (!one)
        return NULL;
    *one = (resident){.chunk = chunk, .progress = progress, .loaded.bytes = room_for(pool, chunk)};
    link_as_newest(pool, one);
    pool->chunks[chunk].resident = one;
    pool->counts.held_bytes += one->loaded.bytes;
    pool->residents++;
    return one;
}

static void unqueue(sdbs_pool *pool, const resident *one) {
    resident *before = NULL, **link = &pool->first_queued;
    for (; *link != one; link = &before->next_queued)
        before = *link;
    *link = one->next_queued;
    if (pool->last_queued == one)
        pool->last_queued = before;
}

static void evict(sdbs_pool *pool, resident *one, resident **gone) {
    sdbs_chunk *chunk = &pool->chunks[one->chunk];
    if (one->progress == QUEUED)
        unqueue(pool, one);
    if (one->loaded.value && one->rows_used < sdbs_divide_up(chunk->rows, 8))
        pool->counts.wasted_loads++;
    set_later(pool, one, 0);
    unlink_resident(pool, one);
    chunk->resident = NULL;
    pool->counts.held_bytes -= one->loaded.bytes;
    pool->residents--;
    one->older = *gone;
    *gone = one;
}

static bool is_idle(const resident *one) {
    return one->users == 0 && one->progress != LOADING;
}

/* All its rows were used; or, as when other ranks have most of them, the other chunks have each had
 * several turns since its last. */
static bool is_finished(const sdbs_pool *pool, const resident *one) {
    return one->rows_used >= pool->chunks[one->chunk].rows ||
           pool->uses - one->last_use > 4 * pool->residents + 16;
}

static void evict_finished(sdbs_pool *pool, resident **gone) {
    for (resident *one = pool->oldest, *next; one && !pool->holds_all; one = next) {
        next = one->newer;
        if (is_idle(one) && is_finished(pool, one))
            evict(pool, one, gone);
    }
}

/* Returns whether the chunk may come in now. One that is too large comes into an empty pool. */
static bool make_room(sdbs_pool *pool, int64_t chunk, resident **gone) {
    if (!has_room(pool, chunk))
        evict_finished(pool, gone);
    for (resident *one = pool->oldest, *next; one && !has_room(pool, chunk); one = next) {
        next = one->newer;
        if (is_idle(one))
            evict(pool, one, gone);
    }
    return has_room(pool, chunk) || pool->counts.held_bytes == 0;
}

/* Called and returns with the lock held. Unless it gives a value, `one` leaves the pool. */
static sdbs_code load(sdbs_pool *pool, resident *one, resident **gone, sdbs_error *error) {
    if (one->progress == QUEUED)
        unqueue(pool, one);
    one->progress = LOADING;
    unlock(pool, *gone);
    *gone = NULL;
    sdbs_loaded loaded = {0};
    sdbs_code code = pool->calls->load(pool->owner, one->chunk, &loaded, error);
    sdbs_host_leave();
    lock(pool);
    if (code || !loaded.value) {
        pool->chunks[one->chunk].tried_in = pool->pass_started;
        evict(pool, one, gone);
    } else {
        pool->counts.loads++;
        pool->counts.held_bytes += loaded.bytes - one->loaded.bytes;
        one->loaded = loaded;
        one->progress = READY;
        touch(pool, one);
    }
    pthread_cond_broadcast(&pool->changed);
    return code;
}

static bool fetch_ahead(void *owner, int64_t *wake_at) {
    (void)wake_at;
    sdbs_pool *pool = owner;
    if (!pool->first_queued || pool->threads.stopping)
        return false;
    resident *gone = NULL;
    sdbs_error error = {0};
    load(pool, pool->first_queued, &gone, &error);
    unlock(pool, gone);
    sdbs_error_clear(&error);
    sdbs_host_leave();
    lock(pool);
    return true;
}

static void destroy(void *owner) {
    sdbs_pool *pool = owner;
    for (resident *one = pool->newest, *next; one; one = next) {
        next = one->older;
        if (one->loaded.value)
            pool->calls->drop(one->loaded.value);
        free(one);
    }
    pthread_cond_destroy(&pool->changed);
    free(pool->chunks);
    pool->calls->destroy(pool->owner);
}

void sdbs_pool_init(sdbs_pool *pool, sdbs_chunk *chunks, int64_t count, int64_t memory, int threads,
                    const sdbs_pool_owner *calls, void *owner) {
    static const sdbs_work work = {fetch_ahead, destroy};
    *pool = (sdbs_pool){
        .chunks = chunks, .count = count, .memory = memory, .calls = calls, .owner = owner};
    for (int64_t i = 0; i < count; i++) {
        chunks[i].first = pool->rows;
        pool->rows += chunks[i].rows;
        pool->kept_bytes = sdbs_add_capped(pool->kept_bytes, room_for(pool, i));
    }
    pool->holds_all = pool->kept_bytes <= memory;
    sdbs_pool_begin_pass(pool);
    sdbs_threads_init(&pool->threads, "sdbs-fetch", threads, &work, pool);
    sdbs_condition_init(&pool->changed);
}

void sdbs_pool_release(sdbs_pool *pool) {
    sdbs_threads_release(&pool->threads);
}

void sdbs_pool_begin_pass(sdbs_pool *pool) {
    pool->pass_started = sdbs_now();
    pool->most_in_use = 0;
    pool->guided = false;
}

static resident *queue(sdbs_pool *pool, int64_t chunk, sdbs_when when, resident **gone) {
    evict_finished(pool, gone);
    int64_t bytes = room_for(pool, chunk), later = when == SDBS_LATER ? bytes : 0;
    int64_t in_use = pool->counts.held_bytes - pool->later_bytes + bytes - later;
    pool->most_in_use = sdbs_max(pool->most_in_use, in_use);
    if (!has_room(pool, chunk) ||
        (later && !pool->holds_all && pool->later_bytes + later > pool->memory - pool->most_in_use))
        return NULL;
    resident *one = admit(pool, chunk, QUEUED);
    if (one) {
        set_later(pool, one, later);
        *(pool->last_queued ? &pool->last_queued->next_queued : &pool->first_queued) = one;
        pool->last_queued = one;
        sdbs_threads_wake(&pool->threads, NULL);
    }
    return one;
}

void sdbs_pool_expect(sdbs_pool *pool, int64_t chunk, sdbs_when when) {
    if (sdbs_threads_inherited(&pool->threads))
        return;
    resident *gone = NULL;
    lock(pool);
    resident *one = pool->chunks[chunk].resident;
    if (!one && pool->chunks[chunk].tried_in != pool->pass_started)
        one = queue(pool, chunk, when, &gone);
    if (one) {
        one->expected = true;
        touch(pool, one);
        if (when == SDBS_NOW)
            set_later(pool, one, 0);
    }
    unlock(pool, gone);
}

static bool goes_in_order(sdbs_pool *pool, const int64_t *positions, const int64_t *chunks,
                          int64_t count) {
    int64_t step = chunks[0] - atomic_exchange(&pool->last_chunk, chunks[count - 1]);
    int64_t streak = llabs(step) <= 1 ? pool->streak + 1 : 0;
    for (int64_t i = sdbs_max(1, count - STREAK); i < count; i++) {
        step = positions[i] - positions[i - 1];
        streak = step > 0 && step <= LONGEST_STEP ? streak + 1 : 0;
    }
    pool->streak = streak;
    return streak >= STREAK;
}

bool sdbs_pool_locate(sdbs_pool *pool, const int64_t *positions, int64_t count, int64_t *chunks) {
    const sdbs_chunk *all = pool->chunks;
    int64_t chunk = 0;
    for (int64_t i = 0; i < count; i++) {
        if ((uint64_t)(positions[i] - all[chunk].first) >= (uint64_t)all[chunk].rows)
            chunk = sdbs_rank(all, pool->count, sizeof *all, positions[i] + 1) - 1;
        chunks[i] = chunk;
    }
    if (count == 0 || pool->guided || !goes_in_order(pool, positions, chunks, count))
        return false;
    /* The system reads ahead in a local file by itself. */
    int64_t last = sdbs_min(pool->count - 1, chunk + pool->threads.limit), bytes = 0;
    for (int64_t next = chunk; next <= last && all[next].kept; next++) {
        if (next > chunk + 2 && bytes >= BYTES_AHEAD)
            break;
        sdbs_pool_expect(pool, next, next == chunk ? SDBS_NOW : SDBS_LATER);
        bytes += all[next].bytes;
    }
    return true;
}

void sdbs_pool_expect_all(sdbs_pool *pool, const int64_t *chunks, int64_t count) {
    for (int64_t i = 0; pool->holds_all && pool->counts.loads < pool->count && i < count; i++) {
        if (pool->chunks[chunks[i]].kept && (i == 0 || chunks[i] != chunks[i - 1]))
            sdbs_pool_expect(pool, chunks[i], SDBS_NOW);
    }
}

sdbs_code sdbs_pool_watch(sdbs_pool *pool, sdbs_error *error) {
    const sdbs_pool_counts *counts = &pool->counts;
    bool wasteful = counts->requests >= MOST_REQUESTS || (counts->wasted_loads >= MOST_WASTED &&
                                                          counts->wasted_loads > counts->loads / 2);
    return wasteful && !pool->warned && !atomic_exchange(&pool->warned, true)
               ? pool->calls->warn(pool->owner, error)
               : SDBS_OK;
}

bool sdbs_pool_expects(sdbs_pool *pool, int64_t chunk) {
    if (sdbs_threads_inherited(&pool->threads))
        return false;
    lock(pool);
    const resident *one = pool->chunks[chunk].resident;
    bool expected = one && one->expected;
    sdbs_unlock(&pool->threads.lock);
    return expected;
}

sdbs_code sdbs_pool_enter(sdbs_pool *pool, int64_t chunk, void **value, sdbs_error *error) {
    if (sdbs_threads_inherited(&pool->threads))
        return sdbs_fail(error, SDBS_CLOSED, "this pass began in the process that forked this one");
    sdbs_waiter waiter = {.deadline = SDBS_NEVER};
    resident *gone = NULL, *one;
    sdbs_code code = SDBS_OK;
    sdbs_host_leave();
    lock(pool);
    while (!code && (!(one = pool->chunks[chunk].resident) || one->progress != READY)) {
        if (one && one->progress == QUEUED)
            code = load(pool, one, &gone, error);
        else if (!one && make_room(pool, chunk, &gone))
            code = (one = admit(pool, chunk, LOADING)) ? load(pool, one, &gone, error)
                                                       : sdbs_fail_memory(error);
        else
            code = sdbs_wait(&waiter, &pool->changed, &pool->threads.lock, error);
    }
    if (!code) {
        one->users++;
        set_later(pool, one, 0);
        pool->uses++;
        touch(pool, one);
        *value = one->loaded.value;
    }
    unlock(pool, gone);
    return code;
}

void sdbs_pool_leave(sdbs_pool *pool, int64_t chunk, int64_t rows_used) {
    lock(pool);
    resident *one = pool->chunks[chunk].resident;
    one->rows_used += rows_used;
    if (--one->users == 0)
        pthread_cond_broadcast(&pool->changed);
    sdbs_unlock(&pool->threads.lock);
}
