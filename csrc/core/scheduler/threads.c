#include "core/scheduler/threads.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/process.h"
#include "core/base/wait.h"

/* As much as a main thread has: users' functions and graphs of 1,000 stages recurse on it. */
#define STACK_BYTES ((size_t)8 << 20)

/* Freed with the rest, so that a late signal to a thread that has left is harmless. */
typedef struct sdbs_thread {
    sdbs_threads *threads;
    struct sdbs_thread *next;
    struct sdbs_thread *next_sleeper;
    pthread_t handle;
    pthread_cond_t wake;
    int number;
    bool picked;
} thread;

static _Thread_local sdbs_threads *current;

void sdbs_threads_init(sdbs_threads *threads, const char *name, int limit, const sdbs_work *work,
                       void *owner) {
    *threads = (sdbs_threads){
        .limit = limit, .work = work, .owner = owner, .generation = sdbs_generation()};
    pthread_mutex_init(&threads->lock, NULL);
    sdbs_condition_init(&threads->gone);
    (void)snprintf(threads->name, sizeof threads->name, "%.10s", name);
}

static void destroy(sdbs_threads *threads) {
    for (thread *old = threads->all, *next; old; old = next) {
        next = old->next;
        pthread_cond_destroy(&old->wake);
        free(old);
    }
    pthread_cond_destroy(&threads->gone);
    pthread_mutex_destroy(&threads->lock);
    threads->work->destroy(threads->owner);
}

static void rest(thread *self, int64_t wake_at) {
    sdbs_threads *threads = self->threads;
    self->next_sleeper = threads->sleepers;
    threads->sleepers = self;
    self->picked = false;
    sdbs_sleep(&self->wake, &threads->lock, wake_at);
    if (self->picked) {
        threads->woken--;
        return;
    }
    thread **link = &threads->sleepers;
    while (*link != self)
        link = &(*link)->next_sleeper;
    *link = self->next_sleeper;
}

/* Returns with the lock held. */
static void arrive(thread *self) {
    sdbs_threads *threads = current = self->threads;
    self->handle = pthread_self();
#ifdef __linux__
    char name[32];
    (void)snprintf(name, sizeof name, "%s-%d", threads->name, self->number);
    pthread_setname_np(self->handle, name);
#endif
    sdbs_lock(&threads->lock);
    threads->starting--;
    self->next = threads->all;
    threads->all = self;
    if (threads->released)
        pthread_detach(self->handle);
}

/* True if it was the last, and has destroyed the owner. */
static bool leave(sdbs_threads *threads) {
    sdbs_lock(&threads->lock);
    bool last = --threads->alive == 0 && threads->released;
    if (threads->alive == 0)
        pthread_cond_broadcast(&threads->gone);
    sdbs_unlock(&threads->lock);
    if (last)
        destroy(threads);
    return last;
}

void sdbs_threads_leave(sdbs_threads *threads) {
    leave(threads);
}

static void *serve(void *argument) {
    thread *self = argument;
    sdbs_threads *threads = self->threads;
    arrive(self);
    for (;;) {
        int64_t wake_at = SDBS_NEVER;
        if (threads->work->step(threads->owner, &wake_at))
            continue;
        if (threads->stopping)
            break;
        rest(self, wake_at);
    }
    /* Each thread that leaves wakes the next. */
    sdbs_summons next;
    bool more = sdbs_threads_pick(threads, &next);
    sdbs_unlock(&threads->lock);
    if (more)
        sdbs_threads_summon(threads, next);
    /* Before the count falls: whoever joins this thread must not wait for the host. */
    sdbs_host_thread_done();
    if (leave(threads)) {
        sdbs_host_leave();
        sdbs_host_thread_done();
    }
    return NULL;
}

static int start_thread(sdbs_threads *threads, int number) {
    thread *new = calloc(1, sizeof *new);
    if (!new)
        return ENOMEM;
    new->threads = threads;
    new->number = number;
    sdbs_condition_init(&new->wake);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_t handle;
    int failure = pthread_create(&handle, &attributes, serve, new);
    pthread_attr_destroy(&attributes);
    if (failure) {
        pthread_cond_destroy(&new->wake);
        free(new);
    }
    return failure;
}

bool sdbs_threads_pick(sdbs_threads *threads, sdbs_summons *summons) {
    SDBS_ASSERT(sdbs_holds(&threads->lock));
    thread *sleeper = threads->sleepers;
    *summons = (sdbs_summons){sleeper, threads->started};
    if (sleeper) {
        threads->sleepers = sleeper->next_sleeper;
        sleeper->picked = true;
        threads->woken++;
        return true;
    }
    if (threads->started >= threads->limit || threads->stopping)
        return false;
    threads->started++;
    threads->starting++;
    threads->alive++;
    return true;
}

static int rouse(sdbs_threads *threads, sdbs_summons summons) {
    return summons.sleeper ? pthread_cond_signal(&summons.sleeper->wake)
                           : start_thread(threads, summons.number);
}

static void undo_start(sdbs_threads *threads) {
    threads->started--;
    threads->starting--;
    threads->alive--;
}

int sdbs_threads_summon(sdbs_threads *threads, sdbs_summons summons) {
    SDBS_ASSERT(!sdbs_holds(&threads->lock));
    int failure = rouse(threads, summons);
    if (failure) {
        sdbs_lock(&threads->lock);
        undo_start(threads);
        sdbs_unlock(&threads->lock);
    }
    return failure;
}

sdbs_code sdbs_threads_wake(sdbs_threads *threads, sdbs_error *error) {
    sdbs_summons summons;
    int failure = sdbs_threads_pick(threads, &summons) ? rouse(threads, summons) : 0;
    if (failure)
        undo_start(threads);
    if (!failure || threads->alive)
        return SDBS_OK;
    return error ? sdbs_fail_system(error, failure, "could not start a thread") : SDBS_SYSTEM;
}

void sdbs_threads_stop(sdbs_threads *threads) {
    threads->stopping = true;
    sdbs_threads_wake(threads, NULL);
}

sdbs_code sdbs_threads_await(sdbs_threads *threads, int64_t deadline, sdbs_error *error) {
    if (current == threads)
        return SDBS_OK;
    sdbs_host_leave();
    sdbs_code code = SDBS_OK;
    sdbs_waiter waiter = {.deadline = deadline};
    sdbs_lock(&threads->lock);
    while (threads->alive && !code)
        code = sdbs_wait(&waiter, &threads->gone, &threads->lock, error);
    sdbs_unlock(&threads->lock);
    return code;
}

void sdbs_threads_release(sdbs_threads *threads) {
    if (sdbs_threads_inherited(threads))
        return;
    sdbs_lock(&threads->lock);
    sdbs_threads_stop(threads);
    threads->released = true;
    bool last = threads->alive == 0;
    for (thread *each = threads->all; each && !last; each = each->next)
        pthread_detach(each->handle);
    sdbs_unlock(&threads->lock);
    if (last) {
        /* A thread's last destructors may want the host, if a library attached any. */
        if (threads->started)
            sdbs_host_leave();
        for (thread *each = threads->all; each; each = each->next)
            pthread_join(each->handle, NULL);
        destroy(threads);
    }
}

bool sdbs_threads_inherited(const sdbs_threads *threads) {
    return threads->generation != sdbs_generation();
}

sdbs_threads *sdbs_threads_current(void) {
    return current;
}
