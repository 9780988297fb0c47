/* Submit, cancel, expiry, nested calls, close and release race on queues with random options.
 * Whatever the order, each task gets one answer, which agrees with what happened to its rows. */
#include <sched.h>

#include "core/base/wait.h"
#include "core/scheduler/scheduler.h"

#include "check.h"

enum { QUEUES = 3, CALLERS = 4, CALLS = 120, ROUNDS = 150, THREADS = 4, LONGEST = 6 };

typedef struct call {
    sdbs_task *task; /* NULL if refused */
    bool guilty;     /* fails any batch that it is in */
    bool given_up;   /* its caller is gone, but did not cancel it */
    bool nests;      /* waits for another queue from inside its batch */
    bool cancelled;
    atomic_int answers, rows_seen, rows_failed;
} call;

typedef struct world {
    sdbs_scheduler *scheduler;
    sdbs_queue *queues[QUEUES];
    atomic_int inside;
    atomic_int in_replica[QUEUES][THREADS];
    atomic_long outcomes[SDBS_OUTCOMES];
    atomic_long unanswered;
} world;

static world the;
static long seen[SDBS_OUTCOMES], deadlocks, nested_calls;
static pthread_mutex_t seen_lock = PTHREAD_MUTEX_INITIALIZER;

static void submit(call *made, sdbs_queue *queue, uint64_t *seed) {
    sdbs_error error = {0};
    const sdbs_batch_limits *limits = &queue->options.limits;
    int64_t length = 1 + random_below(seed, LONGEST);
    int64_t most = sdbs_most_rows(limits, length) * (queue->options.split ? 3 : 1);
    int64_t rows = 1 + random_below(seed, most);
    sdbs_task *task =
        sdbs_queue_new_task(queue, (sdbs_extent){rows, length, rows * length}, &error);
    CHECK(task);
    task->priority = random_below(seed, 3);
    task->handle = made;
    task->kind = random_below(seed, 2);
    if (random_below(seed, 4) == 0)
        task->deadline = sdbs_now() + random_below(seed, 300) * SDBS_MICROSECOND;
    the.unanswered++;
    sdbs_code code = sdbs_queue_submit(queue, task, random_below(seed, 4), &error);
    CHECK(code == SDBS_OK || code == SDBS_QUEUE_FULL || code == SDBS_CLOSED);
    the.outcomes[SDBS_TASK_REJECTED] += code == SDBS_QUEUE_FULL;
    the.unanswered -= code != SDBS_OK;
    if (code)
        sdbs_task_release(task);
    else
        made->task = task;
}

static void call_from_inside(uint64_t seed) {
    /* Its answer may come after this returns, so nothing reads it. */
    static call inner[1 << 14];
    static atomic_uint next;
    call *made = &inner[next++];
    CHECK(next < sizeof inner / sizeof *inner);
    sdbs_queue *queue = the.queues[QUEUES - 1];
    submit(made, queue, &seed);
    if (!made->task)
        return;
    sdbs_error error = {0};
    sdbs_news news = random_below(&seed, 2) ? SDBS_TASK_ACCEPTED : SDBS_TASK_ANSWERED;
    sdbs_code code = sdbs_queue_await(queue, made->task, news, &error);
    CHECK(code == SDBS_OK || code == SDBS_DEADLOCK);
    pthread_mutex_lock(&seen_lock);
    ++*(code ? &deadlocks : &nested_calls);
    pthread_mutex_unlock(&seen_lock);
    sdbs_task_release(made->task);
    made->task = NULL;
}

static bool start(const sdbs_piece *piece) {
    return !((call *)piece->task->handle)->given_up;
}

static sdbs_code run(void *handle, int replica, sdbs_piece *pieces, int64_t count, int64_t rows,
                     sdbs_error *error) {
    const sdbs_queue_options *options = &(*(sdbs_queue **)handle)->options;
    CHECK(++the.inside <= the.scheduler->options.threads);
    atomic_int *in_replica = &the.in_replica[(sdbs_queue **)handle - the.queues][replica];
    CHECK(++*in_replica == 1 || !options->replicas);
    CHECK(replica < sdbs_max(options->replicas, 1));
    int64_t own_rows = 0;
    bool guilty = false;
    for (sdbs_piece *piece = pieces; count--; piece = piece->next) {
        call *made = piece->task->handle;
        CHECK(piece->task->kind == pieces->task->kind && !made->answers && !made->given_up);
        made->rows_seen += (int)piece->size;
        own_rows += piece->size;
        CHECK(rows * piece->task->length <= options->limits.tokens);
        guilty |= made->guilty;
        if (made->nests && piece->start == 0 && made->rows_seen == piece->size)
            call_from_inside((uint64_t)piece->task->submitted);
    }
    CHECK(own_rows <= options->limits.rows);
    CHECK(rows == (!options->limits.sizes ? own_rows : own_rows <= 2 ? 2 : 8));
    CHECK(sdbs_gate_enter(&the.scheduler->device, error) == SDBS_OK);
    sched_yield();
    sdbs_gate_leave(&the.scheduler->device);
    --*in_replica;
    the.inside--;
    return guilty ? sdbs_fail(error, SDBS_INVALID, "guilty") : SDBS_OK;
}

static void fail(sdbs_piece *pieces, int64_t count, sdbs_error *error) {
    CHECK(error->code == SDBS_INVALID);
    for (; count--; pieces = pieces->next)
        ((call *)pieces->task->handle)->rows_failed += (int)pieces->size;
}

static void answer(sdbs_task *tasks) {
    for (sdbs_task *task = tasks; task; task = task->next) {
        call *made = task->handle;
        CHECK(made->answers++ == 0);
        bool ran = task->outcome == SDBS_TASK_COMPLETED || task->outcome == SDBS_TASK_FAILED;
        bool may_have_begun = task->outcome == SDBS_TASK_CANCELLED && task->piece_count > 1;
        CHECK(ran ? made->rows_seen >= task->size : made->rows_seen == 0 || may_have_begun);
        CHECK((task->outcome == SDBS_TASK_FAILED) == (made->rows_failed > 0) || may_have_begun);
        if (ran && (made->guilty || task->queue->options.isolate_errors))
            CHECK((task->outcome == SDBS_TASK_FAILED) == made->guilty);
        if (task->outcome == SDBS_TASK_EXPIRED)
            CHECK(sdbs_now() >= task->deadline);
        the.outcomes[task->outcome]++;
        the.unanswered--;
    }
}

typedef struct caller {
    pthread_t thread;
    uint64_t seed;
    int closes_at;
    call calls[CALLS];
} caller;

static void *make_calls(void *argument) {
    caller *self = argument;
    sdbs_error error = {0};
    for (int i = 0; i < CALLS; i++) {
        call *made = &self->calls[i];
        int64_t which = random_below(&self->seed, QUEUES);
        sdbs_queue *queue = the.queues[which];
        made->guilty = random_below(&self->seed, 12) == 0;
        made->given_up = random_below(&self->seed, 20) == 0;
        made->nests = which == 0 && random_below(&self->seed, 10) == 0;
        if (i == self->closes_at)
            CHECK((i % 3 ? sdbs_queue_close(queue, &error)
                         : sdbs_scheduler_close(the.scheduler, &error)) == SDBS_OK);
        submit(made, queue, &self->seed);
        int64_t next = made->task ? random_below(&self->seed, 8) : -1;
        if (next == 0 || next == 1)
            CHECK(!sdbs_queue_await(queue, made->task,
                                    next ? SDBS_TASK_ACCEPTED : SDBS_TASK_ANSWERED, &error));
        if (next == 0)
            CHECK(made->answers == 1);
        if (next == 1 || next == 2)
            made->cancelled = sdbs_queue_cancel(queue, made->task);
    }
    return NULL;
}

static void make_world(uint64_t *seed) {
    static const sdbs_queue_host host = {start, run, fail, answer};
    static const int64_t fixed_sizes[] = {2, 8};
    int threads = 1 + (int)random_below(seed, THREADS);
    the = (world){0};
    the.scheduler = sdbs_scheduler_create(
        "races", &(sdbs_scheduler_options){.threads = threads,
                                           .in_flight = 1 + (int)random_below(seed, threads),
                                           .target_pending = 1,
                                           .average_over = 1 + random_below(seed, 5),
                                           .full_batch_boost = 1e-4 * random_below(seed, 2)});
    CHECK(the.scheduler);
    for (int i = 0; i < QUEUES; i++) {
        bool by_length = random_below(seed, 2);
        sdbs_batch_limits limits = {.rows = 1 + random_below(seed, 8),
                                    .tokens = by_length ? 2 * LONGEST + random_below(seed, 40)
                                                        : INT64_MAX,
                                    .sizes = random_below(seed, 2) ? fixed_sizes : NULL,
                                    .by_length = by_length};
        sdbs_queue_options options = {
            .host = &host,
            .handle = &the.queues[i],
            .limits = limits,
            .max_enqueued_batches = 1 + random_below(seed, 3),
            .max_wait = random_below(seed, 2) * 100 * SDBS_MICROSECOND,
            .priority = random_below(seed, 2),
            .replicas = random_below(seed, 2) ? 0 : 1 + (int)random_below(seed, threads),
            .split = random_below(seed, 2),
            .isolate_errors = random_below(seed, 2)};
        sdbs_error error = {0};
        CHECK((the.queues[i] = sdbs_queue_create(the.scheduler, &options, &error)));
    }
}

static void check_counts(void) {
    sdbs_error error = {0};
    long outcomes[SDBS_OUTCOMES] = {0};
    for (int i = 0; i < QUEUES; i++) {
        sdbs_queue_counts counts;
        CHECK(sdbs_queue_read_counts(the.queues[i], &counts, &error) == SDBS_OK);
        CHECK(counts.enqueued_tasks == 0 && counts.running_tasks == 0);
        CHECK(the.queues[i]->idle_replicas == the.queues[i]->options.replicas);
        CHECK(!the.queues[i]->line.lanes && !the.queues[i]->line.urgent_pieces);
        for (int outcome = 0; outcome < SDBS_OUTCOMES; outcome++)
            outcomes[outcome] += counts.outcomes[outcome];
    }
    for (int outcome = 0; outcome < SDBS_OUTCOMES; outcome++) {
        CHECK(outcomes[outcome] == the.outcomes[outcome]);
        seen[outcome] += outcomes[outcome];
    }
    CHECK(the.scheduler->busy == 0 && the.scheduler->blocked == 0);
    CHECK(!sdbs_deadlines_first(&the.scheduler->deadlines));
}

/* Either closes the scheduler, or just waits: no task may need a close to get its answer. */
static void end_world(bool closes) {
    sdbs_error error = {0};
    if (closes) {
        CHECK(sdbs_scheduler_close(the.scheduler, &error) == SDBS_OK);
        CHECK(the.unanswered == 0);
        check_counts();
    }
    for (int64_t deadline = sdbs_now() + 30 * SDBS_SECOND; the.unanswered; sched_yield())
        CHECK(sdbs_now() < deadline);
    for (int i = 0; i < QUEUES; i++)
        sdbs_queue_release(the.queues[i]);
    sdbs_scheduler_release(the.scheduler);
}

static void every_task_is_answered_once(void) {
    static caller callers[CALLERS];
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round << 32;
        make_world(&seed);
        for (int i = 0; i < CALLERS; i++) {
            callers[i] = (caller){.seed = sdbs_mix(seed++)};
            callers[i].closes_at = (int)random_below(&seed, (int64_t)4 * CALLS);
            CHECK(pthread_create(&callers[i].thread, NULL, make_calls, &callers[i]) == 0);
        }
        for (int i = 0; i < CALLERS; i++)
            pthread_join(callers[i].thread, NULL);
        if (round % 8 == 0)
            sdbs_scheduler_abandon(the.scheduler);
        end_world(round % 2 == 0);
        for (int i = 0; i < CALLERS * CALLS; i++) {
            call *made = &callers[i / CALLS].calls[i % CALLS];
            CHECK(made->answers == (made->task != NULL));
            CHECK(!made->cancelled || made->task->outcome == SDBS_TASK_CANCELLED);
            if (made->task)
                sdbs_task_release(made->task);
        }
    }
    for (int outcome = 0; outcome < SDBS_OUTCOMES; outcome++)
        CHECK(seen[outcome] > 0);
    CHECK(deadlocks > 0 && nested_calls > 0);
}

int main(void) {
    RUN(every_task_is_answered_once);
}
