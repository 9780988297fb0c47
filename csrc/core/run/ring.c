#include "core/run/ring.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/run/work.h"

#define RING_BYTES ((double)(512 << 20))

static const sdbs_stage *stage_of(const sdbs_ring *ring) {
    return ring->segment.reading.stage;
}

bool sdbs_ring_can_start(const sdbs_ring *ring) {
    SDBS_ASSERT(sdbs_holds(&ring->pass->pool->threads.lock));
    if (sdbs_ring_finished(ring) || ring->pulling || ring->running >= stage_of(ring)->width)
        return false;
    int64_t prefetch = ring->segment.reading.prefetch;
    if (ring->jobs == 0)
        return prefetch > 0 || ring->awaited;
    const sdbs_pace *pace = sdbs_ring_pace(ring);
    int places = pace->elements ? 2 * ring->pass->width : ring->pass->width;
    double bytes = pace->elements ? pace->bytes : (double)stage_of(ring)->row_bytes;
    return ring->jobs < places && ring->held < prefetch &&
           (double)(ring->held + 1) * bytes < RING_BYTES;
}

static void tell_reader(sdbs_ring *ring) {
    if (ring->awaited)
        sdbs_pool_announce(ring->pass->pool);
}

void sdbs_jobs_free(sdbs_job *first) {
    for (sdbs_job *next; first; first = next) {
        next = first->next;
        sdbs_block_free(&first->rows);
        sdbs_error_clear(&first->error);
        free(first);
    }
}

void sdbs_ring_drop_user(sdbs_ring *ring) {
    sdbs_pass *pass = ring->pass;
    SDBS_ASSERT(ring->users > 0);
    if (--ring->users > 0)
        return;
    SDBS_ASSERT(ring->running == 0);
    sdbs_ring **link = &pass->rings;
    while (*link != ring)
        link = &(*link)->later;
    *link = ring->later;
    sdbs_pool_unlock(pass->pool);
    sdbs_jobs_free(ring->first);
    sdbs_segment_close(&ring->segment);
    free(ring);
    sdbs_pool_lock(pass->pool);
}

/* Allocates without the lock, so the ring may have changed afterwards. */
static void add_spare_job(sdbs_ring *ring) {
    sdbs_pass *pass = ring->pass;
    sdbs_pool_unlock(pass->pool);
    sdbs_job *job = calloc(1, sizeof *job);
    sdbs_pool_lock(pass->pool);
    if (job) {
        job->next = pass->spare_jobs;
        pass->spare_jobs = job;
    } else if (!ring->exhausted) {
        ring->exhausted = ring->starved = true;
        sdbs_pool_announce(pass->pool);
    }
}

static sdbs_job *begin_job(sdbs_ring *ring, int64_t want) {
    sdbs_pass *pass = ring->pass;
    sdbs_job *job = pass->spare_jobs;
    pass->spare_jobs = job->next;
    int width = pass->width;
    int64_t prefetch = ring->segment.reading.prefetch;
    int64_t size =
        sdbs_pace_job_size(sdbs_ring_pace(ring), stage_of(ring), ring->stop - ring->next, width);
    size = sdbs_min(size, sdbs_min(prefetch / sdbs_max(1, width), prefetch - ring->held));
    job->next = NULL;
    job->reserved = sdbs_max(1, sdbs_min(size, want));
    job->read = 0;
    job->done = false;
    job->code = SDBS_OK;
    *(ring->first ? &ring->last->next : &ring->first) = job;
    ring->last = job;
    ring->jobs++;
    ring->running++;
    ring->held += job->reserved;
    return job;
}

/* The serial part of a stream's job. Unlocks meanwhile. */
static void pull(sdbs_ring *ring, sdbs_job *job, sdbs_context *context) {
    int64_t count = job->reserved;
    ring->pulling = true;
    sdbs_offer_work(ring->pass);
    sdbs_pool_unlock(ring->pass->pool);
    job->code = sdbs_segment_pull(&ring->segment, context, &count, &job->rows);
    sdbs_pool_lock(ring->pass->pool);
    ring->pulling = false;
    ring->held -= job->reserved - count;
    job->reserved = count;
    ring->exhausted |= job->code != SDBS_OK;
    /* A reader other than the consumer may now run the next job itself. */
    if (!ring->root && !ring->resident)
        tell_reader(ring);
}

static void run_job(sdbs_ring *ring, sdbs_context *reader, int64_t want) {
    sdbs_pass *pass = ring->pass;
    sdbs_job *job = begin_job(ring, want);
    sdbs_context whole_pass = {.cancelled = &pass->cancelled};
    sdbs_error error = {0};
    sdbs_context context = {pass->plan,
                            &job->error,
                            pass,
                            pass->options.buffers,
                            .outer = reader ? reader : &whole_pass,
                            .cancelled = &ring->closed};
    if (!stage_of(ring)->indexed)
        pull(ring, job, &context);
    int64_t first = ring->next;
    ring->next += job->reserved;
    ring->exhausted |= ring->next == ring->stop;
    /* With nothing to do but read, this thread is back before another could wake. */
    if (!ring->segment.input.serial || reader)
        sdbs_offer_work(pass);
    sdbs_pool_unlock(pass->pool);

    /* A failure here is at an earlier row than how the pull ended. */
    context.error = &error;
    if (sdbs_segment_run(&ring->segment, &context, first, job->reserved, &job->rows))
        job->code = sdbs_error_move(&job->error, &error);
    int64_t bytes = pass->options.threads ? sdbs_weigh(pass->plan, &job->rows) : 0;
    if (!reader)
        sdbs_host_leave();

    sdbs_pool_lock(pass->pool);
    sdbs_pace_record(sdbs_ring_pace(ring), job->rows.count, context.busy, bytes);
    job->done = true;
    ring->exhausted |= job->code != SDBS_OK;
    ring->running--;
    if (job == ring->first)
        tell_reader(ring);
}

void sdbs_ring_advance(sdbs_ring *ring, sdbs_context *reader, int64_t want) {
    SDBS_ASSERT(sdbs_ring_can_start(ring));
    ring->users++;
    if (ring->pass->spare_jobs)
        run_job(ring, reader, want);
    else
        add_spare_job(ring);
    sdbs_ring_drop_user(ring);
}

void sdbs_ring_consume(sdbs_ring *ring, int64_t count) {
    sdbs_pass *pass = ring->pass;
    sdbs_job *job = ring->first;
    SDBS_ASSERT(job->done && count <= ring->held);
    ring->held -= count;
    job->read += count;
    if (job->read == job->rows.count) {
        SDBS_ASSERT(!job->error.code);
        ring->first = job->next;
        ring->jobs--;
        job->rows.count = 0;
        job->next = pass->spare_jobs;
        pass->spare_jobs = job;
    }
    if (ring->resident)
        sdbs_pool_announce(pass->pool);
    sdbs_offer_work(pass);
}

/* Fails if the ring needs a thread of its own and cannot have it. */
static sdbs_code publish(sdbs_ring *ring, sdbs_error *error) {
    sdbs_pass *pass = ring->pass;
    sdbs_pool_lock(pass->pool);
    ring->root = !pass->rings; /* a thread may need this before the consumer has stored its own */
    sdbs_ring **link = &pass->rings;
    while (*link)
        link = &(*link)->later;
    *link = ring;
    if (ring->resident) {
        pass->pool->threads.limit++;
        sdbs_pool_wake(pass->pool);
    }
    int failure = sdbs_pool_unlock(pass->pool);
    return failure ? sdbs_fail_system(error, failure, "could not start a thread") : SDBS_OK;
}

sdbs_code sdbs_ring_open(sdbs_pass *pass, const sdbs_reading *reading, int64_t start, int64_t stop,
                         sdbs_ring **out, sdbs_error *error) {
    const sdbs_stage *stage = reading->stage;
    sdbs_ring *ring = calloc(1, sizeof *ring);
    if (!ring)
        return sdbs_fail_memory(error);
    sdbs_code code = sdbs_segment_init(&ring->segment, reading, error);
    if (code) {
        sdbs_segment_close(&ring->segment);
        free(ring);
        return code;
    }
    ring->pass = pass;
    ring->users = 1;
    ring->next = start;
    ring->stop = stage->indexed ? sdbs_min(stop, stage->length) : INT64_MAX;
    ring->exhausted = ring->next >= ring->stop;
    ring->resident = stage->traits.one_thread && pass->options.threads;
    if ((code = publish(ring, error)))
        sdbs_ring_close(ring);
    else
        *out = ring;
    return code;
}

void sdbs_ring_close(sdbs_ring *ring) {
    sdbs_pool *pool = ring->pass->pool;
    sdbs_pool_lock(pool);
    ring->closed = true;
    if (ring->running || ring->resident)
        sdbs_pool_announce(pool);
    if (ring->resident && !ring->occupied)
        pool->threads.limit--;
    sdbs_ring_drop_user(ring);
    sdbs_pool_unlock(pool);
}
