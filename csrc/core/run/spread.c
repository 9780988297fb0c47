#include "core/run/spread.h"

#include <semaphore.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/run/work.h"

/* A piece should take much longer than handing it over, which takes longer if the host changes
 * hands too. */
#define PIECE_NANOSECONDS 150e3
#define HOST_PIECE_NANOSECONDS 1e6
/* With less than so many pieces left, a new batch is a better use of a thread. */
#define MANY_PIECES 8

/* Lives on its owner's stack. The fields that are not atomic are under the pool's lock. */
struct sdbs_spread {
    sdbs_spread *later;
    sdbs_shared_work shared;
    sdbs_pass *pass;
    const atomic_bool *cancelled;
    atomic_int_least64_t next;      /* the first row that nobody has taken */
    atomic_int_least64_t failed_at; /* or the count */
    atomic_int_least64_t busy;      /* the helpers' time */
    sdbs_error error;
    int helpers;
    bool awaited;
    sem_t helpers_left;
};

sdbs_row_cost *sdbs_spread_cost(const sdbs_context *context, const sdbs_stage *stage) {
    sdbs_pass *pass = context->pass;
    if (!pass || pass->most < 2 || stage->width == 1)
        return NULL;
    /* The wait for helpers cannot be interrupted, so the consumer must not wait for users' code. */
    if (stage->calls_host && sdbs_threads_current() != &pass->pool->threads)
        return NULL;
    return &pass->paces[stage->index].row_cost;
}

static double piece_nanoseconds(const sdbs_shared_work *shared) {
    if (shared->pays_per_call)
        return SDBS_BULK_NANOSECONDS;
    return shared->calls_host ? HOST_PIECE_NANOSECONDS : PIECE_NANOSECONDS;
}

static int64_t piece_size(const sdbs_shared_work *shared) {
    const sdbs_row_cost *cost = shared->cost;
    double nanoseconds = atomic_load_explicit(&cost->nanoseconds, memory_order_relaxed);
    int64_t size = (int64_t)(piece_nanoseconds(shared) / (nanoseconds + 1));
    if (!cost->fixed && !shared->pays_per_call)
        size = sdbs_cautious_size(size, atomic_load_explicit(&cost->rows, memory_order_relaxed));
    return sdbs_max(1, size);
}

static sdbs_code run_piece(sdbs_context *context, const sdbs_shared_work *shared, int64_t *first,
                           int64_t end) {
    sdbs_row_cost *cost = shared->cost;
    int64_t busy = context->busy, rows = end - *first;
    sdbs_code code = shared->run(context, shared->work, first, end);
    if (code || cost->fixed)
        return code;
    double now = (double)(context->busy - busy) / (double)rows;
    double before = atomic_load_explicit(&cost->nanoseconds, memory_order_relaxed);
    bool known = atomic_fetch_add_explicit(&cost->rows, rows, memory_order_relaxed) > 0;
    atomic_store_explicit(&cost->nanoseconds, known ? before + 0.25 * (now - before) : now,
                          memory_order_relaxed);
    return SDBS_OK;
}

static int64_t rows_left(const sdbs_spread *spread) {
    return spread->failed_at < spread->shared.count ? 0 : spread->shared.count - spread->next;
}

static void note_failure(sdbs_spread *spread, int64_t row, sdbs_error *error) {
    sdbs_pool_lock(spread->pass->pool);
    if (row < spread->failed_at) {
        sdbs_error later = spread->error;
        spread->error = *error;
        *error = later;
        spread->failed_at = row;
    }
    sdbs_pool_unlock(spread->pass->pool);
    sdbs_error_clear(error);
}

/* Pieces are taken in order, so all before a failure are under way already. */
static void run_pieces(sdbs_spread *spread, sdbs_context *context, bool helping) {
    const sdbs_pass *pass = spread->pass;
    sdbs_error error = {0}, *outer_error = context->error;
    context->error = &error;
    while (rows_left(spread) > 0 && !(helping && pass->working > pass->width)) {
        int64_t size = piece_size(&spread->shared);
        int64_t first = atomic_fetch_add(&spread->next, size);
        int64_t end = sdbs_min(first + size, spread->shared.count);
        if (first < end && run_piece(context, &spread->shared, &first, end))
            note_failure(spread, sdbs_min(first, end - 1), &error);
    }
    context->error = outer_error;
}

sdbs_spread *sdbs_spread_choose(const sdbs_pass *pass, bool only_long) {
    for (sdbs_spread *spread = pass->spreads; spread; spread = spread->later) {
        const sdbs_shared_work *shared = &spread->shared;
        int64_t left = rows_left(spread);
        if (left <= 0 || spread->helpers + 1 >= shared->width)
            continue;
        bool unknown = !shared->cost->fixed && shared->cost->rows == 0;
        if (!only_long || unknown ||
            (double)left * shared->cost->nanoseconds >= MANY_PIECES * piece_nanoseconds(shared))
            return spread;
    }
    return NULL;
}

static void offer_twice(sdbs_pass *pass) {
    for (int i = 0; i < SDBS_WAKES_AT_ONCE; i++)
        sdbs_offer_work(pass);
}

void sdbs_spread_help(sdbs_spread *spread) {
    sdbs_pass *pass = spread->pass;
    spread->helpers++;
    offer_twice(pass);
    sdbs_pool_unlock(pass->pool);
    sdbs_context whole_pass = {.cancelled = &pass->cancelled};
    sdbs_context context = {pass->plan,
                            NULL,
                            pass,
                            pass->options.buffers,
                            .outer = &whole_pass,
                            .cancelled = spread->cancelled};
    run_pieces(spread, &context, true);
    spread->busy += context.busy;
    sdbs_pool_lock(pass->pool);
    if (--spread->helpers == 0 && spread->awaited) {
        sdbs_pool_unlock(pass->pool);
        sem_post(&spread->helpers_left);
        sdbs_pool_lock(pass->pool);
    }
}

static void publish(sdbs_spread *spread) {
    sdbs_pass *pass = spread->pass;
    sdbs_pool_lock(pass->pool);
    sdbs_spread **link = &pass->spreads;
    while (*link)
        link = &(*link)->later;
    *link = spread;
    offer_twice(pass);
    sdbs_pool_unlock(pass->pool);
}

static void withdraw(sdbs_spread *spread) {
    sdbs_pass *pass = spread->pass;
    sdbs_pool_lock(pass->pool);
    sdbs_spread **link = &pass->spreads;
    while (*link != spread)
        link = &(*link)->later;
    *link = spread->later;
    bool awaited = spread->awaited = spread->helpers > 0;
    sdbs_pool_unlock(pass->pool);
    if (awaited)
        sdbs_host_leave();
    while (awaited && sem_wait(&spread->helpers_left) != 0)
        continue; /* a signal arrived */
}

sdbs_code sdbs_share(sdbs_context *context, const sdbs_shared_work *shared, int64_t *done) {
    sdbs_pass *pass = context->pass;
    *done = 0;
    if (!pass || pass->most < 2 || shared->count < 2 * piece_size(shared))
        return run_piece(context, shared, done, shared->count);
    sdbs_spread spread = {.shared = *shared,
                          .pass = pass,
                          .cancelled = context->cancelled,
                          .failed_at = shared->count};
    sem_init(&spread.helpers_left, 0, 0);
    publish(&spread);
    run_pieces(&spread, context, false);
    withdraw(&spread);
    sem_destroy(&spread.helpers_left);
    context->busy += spread.busy;
    *done = spread.failed_at;
    return spread.error.code ? sdbs_error_move(context->error, &spread.error) : SDBS_OK;
}
