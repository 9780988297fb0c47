#include "core/run/ring.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/run/eval.h"
#include "core/run/segment.h"

#define RING_BYTES ((double)(512 << 20))

typedef struct job {
    struct job *next;
    sdbs_block rows;
    int64_t reserved; /* its share of the ring's `held` */
    int64_t read;
    int64_t busy;
    bool done;
    sdbs_code code;
    sdbs_error error;
} job;

/* Everything but the segment is under the pass's lock. A job that is done is its reader's. */
typedef struct sdbs_ring {
    sdbs_cursor base;
    sdbs_pass *pass;
    struct sdbs_ring *later;
    sdbs_segment segment;
    int64_t next; /* the first element that no job has */
    int64_t stop;
    job *first;
    job *last;
    int jobs;
    int running;
    int64_t held; /* elements begun and not yet read */
    int users;    /* the reader until it closes, each running job, and a resident thread */
    bool root;    /* its reader is the consumer */
    bool pulling;
    bool exhausted;
    bool awaited;
    bool resident; /* only one thread, which does nothing else, may run its jobs */
    bool occupied; /* that thread has come */
    bool solo;     /* for now, its jobs are left to the consumer */
    /* The consumer's own: how many elements it last took, and when. */
    int64_t taken;
    int64_t taken_at;
    atomic_bool closed;
} ring;

static void lock(sdbs_pass *pass) {
    pthread_mutex_lock(&pass->threads.lock);
}

static void unlock(sdbs_pass *pass) {
    pthread_mutex_unlock(&pass->threads.lock);
}

static const sdbs_stage *stage_of(const ring *self) {
    return self->segment.reading.stage;
}

static sdbs_pace *pace_of(const ring *self) {
    return &self->pass->paces[stage_of(self)->index];
}

static bool finished(const ring *self) {
    return self->exhausted || self->closed || self->pass->cancelled;
}

static bool can_start(const ring *self) {
    if (finished(self) || self->pulling || self->running >= stage_of(self)->width)
        return false;
    if (self->segment.listed)
        return true;
    int64_t prefetch = self->segment.reading.prefetch;
    if (self->jobs == 0)
        return prefetch > 0 || self->awaited;
    const sdbs_pace *pace = pace_of(self);
    int places = pace->elements ? 2 * self->pass->width : self->pass->width;
    return self->jobs < places && self->held < prefetch &&
           (double)(self->held + 1) * pace->bytes < RING_BYTES;
}

/* The ring that a free thread should serve. */
static ring *choose(const sdbs_pass *pass) {
    ring *chosen = NULL;
    for (ring *candidate = pass->rings; candidate; candidate = candidate->later) {
        if (candidate->resident && !candidate->occupied && !finished(candidate))
            return candidate;
        bool shared = !candidate->resident && !candidate->solo;
        if (!chosen && shared && pass->working < pass->width && can_start(candidate))
            chosen = candidate;
    }
    return chosen;
}

static sdbs_code offer_work(sdbs_pass *pass, sdbs_error *error) {
    return choose(pass) ? sdbs_threads_wake(&pass->threads, error) : SDBS_OK;
}

static void tell_reader(ring *self) {
    if (self->awaited)
        pthread_cond_broadcast(&self->pass->changed);
}

static void free_job(job *old) {
    sdbs_block_free(&old->rows);
    sdbs_error_clear(&old->error);
    free(old);
}

/* Unlocks meanwhile if this was the last user. */
static void drop_user(ring *self) {
    sdbs_pass *pass = self->pass;
    if (--self->users > 0)
        return;
    ring **link = &pass->rings;
    while (*link != self)
        link = &(*link)->later;
    *link = self->later;
    unlock(pass);
    while (self->first) {
        job *old = self->first;
        self->first = old->next;
        free_job(old);
    }
    sdbs_segment_close(&self->segment);
    free(self);
    lock(pass);
}

static job *begin_job(ring *self, int64_t want) {
    job *new = calloc(1, sizeof *new);
    if (!new)
        return NULL;
    int width = self->pass->width;
    int64_t prefetch = self->segment.reading.prefetch;
    int64_t size =
        sdbs_pace_job_size(pace_of(self), stage_of(self), self->stop - self->next, width);
    size = sdbs_min(size, sdbs_min(prefetch / sdbs_max(1, width), prefetch - self->held));
    new->reserved = sdbs_max(1, sdbs_min(size, want));
    *(self->first ? &self->last->next : &self->first) = new;
    self->last = new;
    self->jobs++;
    self->running++;
    self->users++;
    self->held += new->reserved;
    return new;
}

/* The serial part of a stream's job. Unlocks meanwhile. */
static void pull(ring *self, job *current, sdbs_context *context) {
    int64_t count = current->reserved;
    self->pulling = true;
    offer_work(self->pass, NULL);
    unlock(self->pass);
    current->code = sdbs_segment_pull(&self->segment, context, &count, &current->rows);
    lock(self->pass);
    self->pulling = false;
    self->held -= current->reserved - count;
    current->reserved = count;
    self->exhausted |= current->code != SDBS_OK;
    /* A reader other than the consumer may now run the next job itself. */
    if (!self->root && !self->resident)
        tell_reader(self);
}

/* Runs the ring's next job, unlocking meanwhile. `reader` is NULL on a free thread, which returns
 * outside the host, and for which the ring may be gone afterwards. False if out of memory. */
static bool run_job(ring *self, sdbs_context *reader, int64_t want) {
    sdbs_pass *pass = self->pass;
    job *current = begin_job(self, want);
    if (!current)
        return false;
    sdbs_context whole_pass = {.cancelled = &pass->cancelled};
    sdbs_error error = {0};
    sdbs_context context = {pass->plan,
                            &current->error,
                            pass,
                            pass->options.buffers,
                            .outer = reader ? reader : &whole_pass,
                            .cancelled = &self->closed};
    if (!stage_of(self)->indexed)
        pull(self, current, &context);
    int64_t first = self->next;
    self->next += current->reserved;
    self->exhausted |= self->next == self->stop;
    /* With nothing to do but read, this thread is back before another could wake. */
    if (!self->segment.input.serial || reader)
        offer_work(pass, NULL);
    unlock(pass);

    /* A failure here is at an earlier row than how the pull ended. */
    context.error = &error;
    if (sdbs_segment_run(&self->segment, &context, first, current->reserved, &current->rows))
        current->code = sdbs_error_move(&current->error, &error);
    int64_t bytes = pass->options.threads ? sdbs_weigh(pass->plan, &current->rows) : 0;
    if (!reader)
        sdbs_host_leave();

    lock(pass);
    sdbs_pace_record(pace_of(self), current->rows.count, context.busy, bytes);
    current->busy = context.busy;
    current->done = true;
    self->exhausted |= current->code != SDBS_OK;
    self->running--;
    if (current == self->first)
        tell_reader(self);
    drop_user(self);
    return true;
}

/* Fails a ring whose thread cannot go on, in a way that needs no memory. */
static void starve(ring *self) {
    if (self->jobs == 0)
        self->closed = true;
    tell_reader(self);
}

/* Serves one ring to its end, and closes its iterators on the thread that made them. */
static void reside(ring *self) {
    sdbs_pass *pass = self->pass;
    self->occupied = true;
    self->users++;
    offer_work(pass, NULL);
    while (!finished(self)) {
        if (can_start(self) && run_job(self, NULL, INT64_MAX))
            continue;
        if (can_start(self))
            starve(self);
        if (!finished(self))
            sdbs_sleep(&pass->changed, &pass->threads.lock, SDBS_NEVER);
    }
    unlock(pass);
    sdbs_feed_close(&self->segment.input);
    lock(pass);
    pass->threads.limit--;
    drop_user(self);
}

bool sdbs_rings_work(sdbs_pass *pass) {
    ring *chosen = choose(pass);
    if (!chosen)
        return false;
    if (chosen->resident) {
        reside(chosen);
    } else {
        pass->working++;
        bool ran = run_job(chosen, NULL, INT64_MAX);
        pass->working--;
        if (!ran) {
            starve(chosen);
            return false;
        }
    }
    /* Freeing a ring may have entered the host. */
    unlock(pass);
    sdbs_host_leave();
    lock(pass);
    return true;
}

static bool anyone_at_a_gate(const sdbs_plan *plan) {
    for (int i = 0; i < plan->count; i++) {
        if (plan->stages[i].gate && sdbs_gate_waiting(plan->stages[i].gate))
            return true;
    }
    return false;
}

static sdbs_code wait_for_job(ring *self, sdbs_context *context, sdbs_waiter *waiter) {
    sdbs_pass *pass = self->pass;
    bool may_grow =
        !context->outer && pass->options.may_grow && pass->width < SDBS_MOST_GROWN_THREADS;
    sdbs_usage before = may_grow ? sdbs_usage_now() : (sdbs_usage){0};
    sdbs_probe *probe = context->outer ? NULL : pass->options.probe;
    sdbs_code code =
        sdbs_probe_wait(probe, waiter, &pass->changed, &pass->threads.lock, context->error);
    if (may_grow && sdbs_idle_while_waiting(&pass->waited, before, sdbs_usage_now()) &&
        pass->working == pass->width && !anyone_at_a_gate(pass->plan)) {
        int width = (int)sdbs_min(2L * pass->width, SDBS_MOST_GROWN_THREADS);
        pass->threads.limit += width - pass->width;
        pass->width = width;
    }
    return code;
}

static bool may_help(const ring *self, const sdbs_context *context) {
    if (self->resident)
        return false;
    bool consumer = !context->outer;
    return !consumer || self->pass->width == 0 ||
           (!self->first && (self->solo || !stage_of(self)->calls_host));
}

/* With only readers to run, threads take turns in the host, and each object changes cores twice. */
static bool may_go_solo(const ring *self) {
    const sdbs_stage *stage = stage_of(self);
    return self->root && !stage->indexed && !stage->calls_user;
}

static void made_room(ring *self) {
    if (self->resident)
        pthread_cond_broadcast(&self->pass->changed);
}

/* Returns once the first job is done, or SDBS_END if there will be none. */
static sdbs_code await_first(ring *self, sdbs_context *context, int64_t want) {
    sdbs_pass *pass = self->pass;
    sdbs_waiter waiter = {.deadline = SDBS_NEVER};
    sdbs_code code = SDBS_OK;
    bool outside = false;
    while (!code && !(self->first && self->first->done)) {
        if (sdbs_context_cancelled(context) || pass->cancelled)
            return sdbs_fail(context->error, SDBS_CLOSED, "the loader was closed");
        if (!self->first && finished(self))
            return self->closed ? sdbs_fail_memory(context->error) : SDBS_END;
        if (may_help(self, context) && can_start(self)) {
            /* Without threads, nothing runs that was not asked for. */
            if (!run_job(self, context, pass->width ? INT64_MAX : want))
                return sdbs_fail_memory(context->error);
            outside = false;
        } else if (!outside) {
            made_room(self);
            unlock(pass);
            sdbs_host_leave();
            lock(pass);
            outside = true;
        } else if (!(code = offer_work(pass, context->error))) {
            code = wait_for_job(self, context, &waiter);
        }
    }
    return code;
}

static sdbs_code ring_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                           sdbs_block *out) {
    ring *self = (ring *)cursor;
    lock(self->pass);
    if (self->taken)
        self->solo =
            sdbs_pace_outruns_threads(pace_of(self), self->taken, sdbs_now() - self->taken_at);
    self->awaited = true;
    sdbs_code code = await_first(self, context, want);
    self->awaited = false;
    job *due = self->first;
    unlock(self->pass);
    if (code)
        return code;

    int64_t count = sdbs_min(want, due->rows.count - due->read);
    if (count && (code = sdbs_block_take(out, due->rows.rows + due->read, count, context->error)))
        return code;
    due->read += count;
    bool emptied = due->read == due->rows.count;

    lock(self->pass);
    self->held -= count;
    if (emptied) {
        self->first = due->next;
        self->jobs--;
    }
    made_room(self);
    offer_work(self->pass, NULL);
    unlock(self->pass);
    if (may_go_solo(self)) {
        sdbs_host_enter(); /* a wait for the host is not the consumer's work */
        self->taken = count;
        self->taken_at = sdbs_now();
    }
    if (!emptied)
        return SDBS_OK;
    if (self->segment.listed)
        context->busy += due->busy;
    code = due->code;
    if (due->error.code)
        sdbs_error_move(context->error, &due->error);
    due->rows.count = 0;
    free_job(due);
    return code;
}

static void ring_close(sdbs_cursor *cursor) {
    ring *self = (ring *)cursor;
    sdbs_pass *pass = self->pass;
    lock(pass);
    self->closed = true;
    if (self->running || self->resident)
        pthread_cond_broadcast(&pass->changed);
    if (self->resident && !self->occupied)
        pass->threads.limit--;
    drop_user(self);
    unlock(pass);
}

static ring *new_ring(sdbs_pass *pass, const sdbs_reading *reading, sdbs_error *error) {
    static const sdbs_cursor_type type = {sizeof(ring), ring_next, ring_close};
    ring *self = calloc(1, sizeof *self);
    if (!self) {
        sdbs_fail_memory(error);
    } else if (sdbs_segment_init(&self->segment, reading, error)) {
        sdbs_segment_close(&self->segment);
        free(self);
        self = NULL;
    } else {
        self->base.type = &type;
        self->pass = pass;
        self->users = 1;
    }
    return self;
}

/* Lets threads find the ring. Fails if it needs one of its own and cannot have it. */
static sdbs_code publish(ring *self, sdbs_error *error) {
    sdbs_pass *pass = self->pass;
    sdbs_code code = SDBS_OK;
    lock(pass);
    self->root = !pass->rings; /* a thread may need this before the consumer has stored its own */
    ring **link = &pass->rings;
    while (*link)
        link = &(*link)->later;
    *link = self;
    if (self->resident) {
        pass->threads.limit++;
        code = sdbs_threads_summon(&pass->threads, error);
    }
    unlock(pass);
    return code;
}

sdbs_code sdbs_ring_open(sdbs_pass *pass, const sdbs_reading *reading, int64_t start, int64_t stop,
                         sdbs_cursor **out, sdbs_error *error) {
    const sdbs_stage *stage = reading->stage;
    ring *self = new_ring(pass, reading, error);
    if (!self)
        return SDBS_NO_MEMORY;
    self->next = start;
    self->stop = stage->indexed ? sdbs_min(stop, stage->length) : INT64_MAX;
    self->exhausted = self->next >= self->stop;
    self->resident = stage->one_thread && pass->options.threads;
    sdbs_code code = publish(self, error);
    if (code)
        ring_close(&self->base);
    else
        *out = &self->base;
    return code;
}

sdbs_code sdbs_eval_spread(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           int64_t *positions, int64_t count, sdbs_block *out) {
    if (!context->pass || !stage->calls_host || stage->width == 1 || context->pass->width < 2)
        return sdbs_eval(context, stage, epoch_key, positions, count, out);
    int64_t *listed = sdbs_positions_new(context, count);
    sdbs_reading reading = {stage, epoch_key, NULL, INT64_MAX};
    ring *self = listed ? new_ring(context->pass, &reading, context->error) : NULL;
    if (!self) {
        free(listed);
        return SDBS_NO_MEMORY;
    }
    self->segment.listed = memcpy(listed, positions, (size_t)count * sizeof *listed);
    self->stop = count;
    sdbs_code code = publish(self, context->error);
    while (!code)
        code = ring_next(&self->base, context, INT64_MAX, out);
    ring_close(&self->base);
    return code == SDBS_END ? SDBS_OK : code;
}
