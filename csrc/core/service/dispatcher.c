/* Who is alive: workers, clients and iterations as they come, fall silent and go. */
#include <stdlib.h>

#include "core/base/grow.h"
#include "core/base/numbers.h"
#include "core/service/state.h"

#define NOT_YET INT64_MAX

void *sdbs_state_allocate(sdbs_dispatcher *dispatcher, size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        dispatcher->out_of_memory = true;
    return memory;
}

void sdbs_state_emit(sdbs_dispatcher *dispatcher, sdbs_event event) {
    if (sdbs_grow(&dispatcher->events, &dispatcher->event_capacity, dispatcher->event_count + 1,
                  sizeof event))
        dispatcher->events[dispatcher->event_count++] = event;
    else
        dispatcher->out_of_memory = true;
}

sdbs_code sdbs_dispatcher_events(sdbs_dispatcher *dispatcher, const sdbs_event **events,
                                 int64_t *count, sdbs_error *error) {
    sdbs_production_run(dispatcher);
    if (dispatcher->out_of_memory)
        return sdbs_fail_memory(error);
    *events = dispatcher->events;
    *count = dispatcher->event_count;
    dispatcher->event_count = 0;
    for (int64_t i = 0; i < *count; i++) {
        const sdbs_event *event = &dispatcher->events[i];
        client *reader = event->kind == SDBS_EVENT_NEWS
                             ? sdbs_registry_find(&dispatcher->clients, event->client)
                             : NULL;
        if (reader)
            reader->has_news = false;
    }
    return SDBS_OK;
}

static worker *find_worker(sdbs_dispatcher *dispatcher, int64_t index) {
    return index >= 0 && index < dispatcher->worker_count ? &dispatcher->workers[index] : NULL;
}

static worker *find_incarnation(sdbs_dispatcher *dispatcher, int64_t index, uint64_t incarnation) {
    worker *runner = find_worker(dispatcher, index);
    return runner && runner->alive && runner->incarnation == incarnation ? runner : NULL;
}

static void review_all(sdbs_dispatcher *dispatcher, int64_t dead_worker) {
    for (int64_t i = 0; i < dispatcher->iterations.count; i++) {
        sdbs_tasks_review(dispatcher->iterations.entries[i].item, dead_worker);
        sdbs_delivery_run(dispatcher->iterations.entries[i].item);
    }
}

void sdbs_worker_arrive(sdbs_dispatcher *dispatcher, int64_t index, uint64_t incarnation,
                        int64_t machine) {
    if (index < 0 || find_incarnation(dispatcher, index, incarnation))
        return;
    if (!sdbs_grow(&dispatcher->workers, &dispatcher->worker_capacity, index + 1, sizeof(worker))) {
        dispatcher->out_of_memory = true;
        return;
    }
    while (dispatcher->worker_count <= index)
        dispatcher->workers[dispatcher->worker_count++] = (worker){0};
    sdbs_worker_depart(dispatcher, index, true);
    dispatcher->workers[index] = (worker){
        .alive = true, .incarnation = incarnation, .machine = machine, .heard_at = dispatcher->now};
    review_all(dispatcher, SDBS_NOBODY);
}

void sdbs_worker_beat(sdbs_dispatcher *dispatcher, int64_t index, uint64_t incarnation) {
    worker *runner = find_incarnation(dispatcher, index, incarnation);
    if (runner)
        runner->heard_at = dispatcher->now;
}

void sdbs_worker_depart(sdbs_dispatcher *dispatcher, int64_t index, bool died) {
    worker *runner = find_worker(dispatcher, index);
    if (!runner || (died && !runner->alive))
        return;
    runner->alive = false;
    runner->expected = died;
    runner->heard_at = dispatcher->now;
    review_all(dispatcher, died ? index : SDBS_NOBODY);
}

void sdbs_worker_report(sdbs_dispatcher *dispatcher, int64_t index, uint64_t incarnation,
                        int64_t id, int64_t piece_id, const sdbs_report *report) {
    iteration *it = sdbs_registry_find(&dispatcher->iterations, id);
    task *maker = it ? sdbs_registry_find(&it->tasks, index) : NULL;
    if (maker && find_incarnation(dispatcher, index, incarnation)) {
        sdbs_task_report(maker, piece_id, report);
        sdbs_delivery_run(it);
    }
}

int64_t sdbs_iteration_open(sdbs_dispatcher *dispatcher, const sdbs_iteration_spec *spec) {
    iteration *it = sdbs_state_allocate(dispatcher, sizeof *it);
    if (!it || !sdbs_registry_add(&dispatcher->iterations, dispatcher->next_iteration, it)) {
        dispatcher->out_of_memory = true;
        free(it);
        return SDBS_NOBODY;
    }
    *it = (iteration){.dispatcher = dispatcher,
                      .id = dispatcher->next_iteration++,
                      .spec = *spec,
                      .piece_size = 1,
                      .least_size = 1,
                      .idle_since = dispatcher->now,
                      .starved_since = NOT_YET};
    sdbs_link *lists[] = {&it->clients, &it->orphans, &it->unplaced, &it->ready, &it->placed};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        sdbs_link_init(lists[i]);
    it->spec.homes = NULL;
    for (const int64_t *home = spec->homes; home && it->spec.start < it->spec.stop; home++) {
        if (!sdbs_split_add(it, *home))
            return SDBS_NOBODY;
    }
    return it->id;
}

void sdbs_iteration_collect(sdbs_dispatcher *dispatcher, int64_t id) {
    iteration *it = sdbs_registry_find(&dispatcher->iterations, id);
    if (!it)
        return;
    bool finished = sdbs_all_placed(it) && (!it->failure || it->failure == SDBS_CONSUMER_LOST);
    sdbs_registry_remove(&dispatcher->iterations, id);
    sdbs_production_free(it);
    SDBS_EACH(client, reader, &it->clients, in_iteration) {
        sdbs_registry_remove(&dispatcher->clients, reader->id);
        free(reader);
    }
    free(it);
    sdbs_state_emit(
        dispatcher,
        (sdbs_event){.kind = SDBS_EVENT_COLLECTED, .iteration = id, .finished = finished});
}

bool sdbs_iteration_progress(sdbs_dispatcher *dispatcher, int64_t id, sdbs_progress *progress) {
    iteration *it = sdbs_registry_find(&dispatcher->iterations, id);
    if (!it)
        return false;
    *progress =
        (sdbs_progress){0, it->splits, it->pieces, it->end, it->failure || sdbs_all_placed(it)};
    SDBS_EACH(client, reader, &it->clients, in_iteration) {
        progress->clients++;
    }
    return true;
}

int64_t sdbs_iteration_task(sdbs_dispatcher *dispatcher, int64_t id, int64_t index) {
    iteration *it = sdbs_registry_find(&dispatcher->iterations, id);
    task *maker = it ? sdbs_registry_find(&it->tasks, index) : NULL;
    return maker ? maker->id : SDBS_NOBODY;
}

int64_t sdbs_client_join(sdbs_dispatcher *dispatcher, int64_t id, int64_t seat, int64_t machine) {
    iteration *it = sdbs_registry_find(&dispatcher->iterations, id);
    if (!it || it->start_dropped)
        return SDBS_NOBODY;
    client *reader = sdbs_state_allocate(dispatcher, sizeof *reader);
    if (!reader || !sdbs_registry_add(&dispatcher->clients, dispatcher->next_id, reader)) {
        dispatcher->out_of_memory = true;
        free(reader);
        return SDBS_NOBODY;
    }
    *reader = (client){.iteration = it,
                       .id = dispatcher->next_id++,
                       .seat = it->spec.sharing == SDBS_COORDINATED ? seat : 0,
                       .machine = machine,
                       .heard_at = dispatcher->now};
    bool first = sdbs_list_empty(&it->clients);
    sdbs_link_init(&reader->in_iteration);
    sdbs_link_init(&reader->held);
    sdbs_link_move(&reader->in_iteration, &it->clients);
    it->idle_since = NOT_YET;
    if (first || it->spec.local)
        sdbs_tasks_review(it, SDBS_NOBODY);
    sdbs_delivery_run(it);
    return reader->id;
}

void sdbs_client_beat(sdbs_dispatcher *dispatcher, int64_t id) {
    client *reader = sdbs_registry_find(&dispatcher->clients, id);
    if (reader)
        reader->heard_at = dispatcher->now;
}

void sdbs_client_advance(sdbs_dispatcher *dispatcher, int64_t id, int64_t end) {
    client *reader = sdbs_registry_find(&dispatcher->clients, id);
    if (!reader)
        return;
    reader->heard_at = dispatcher->now;
    reader->done = sdbs_max(reader->done, sdbs_min(end, reader->iteration->end));
    sdbs_delivery_run(reader->iteration);
}

void sdbs_client_leave(sdbs_dispatcher *dispatcher, int64_t id) {
    client *reader = sdbs_registry_find(&dispatcher->clients, id);
    if (!reader)
        return;
    iteration *it = reader->iteration;
    sdbs_delivery_forget(reader);
    sdbs_registry_remove(&dispatcher->clients, id);
    free(reader);
    if (it->spec.sharing == SDBS_PRIVATE) {
        sdbs_iteration_collect(dispatcher, it->id);
        return;
    }
    if (sdbs_list_empty(&it->clients))
        it->idle_since = dispatcher->now;
    else if (it->spec.local)
        sdbs_tasks_review(it, SDBS_NOBODY);
    sdbs_tasks_wake(it);
    sdbs_delivery_run(it);
}

bool sdbs_client_view(sdbs_dispatcher *dispatcher, int64_t id, sdbs_outlook *view) {
    client *reader = sdbs_registry_find(&dispatcher->clients, id);
    if (reader)
        sdbs_delivery_view(reader, view);
    return reader != NULL;
}

static bool overdue(const sdbs_dispatcher *dispatcher, int64_t since, int64_t timeout) {
    return since != NOT_YET && dispatcher->now - since >= timeout;
}

static void check_starved(sdbs_dispatcher *dispatcher, iteration *it) {
    bool needs_worker = it->spec.start < it->spec.stop || !sdbs_list_empty(&it->orphans);
    if (it->tasks.count || !needs_worker || sdbs_list_empty(&it->clients)) {
        it->starved_since = NOT_YET;
    } else if (it->starved_since == NOT_YET) {
        it->starved_since = dispatcher->now;
    } else if (overdue(dispatcher, it->starved_since, dispatcher->options.worker_timeout)) {
        /* Whatever else was to end it, what precedes that can no longer be made. */
        sdbs_delivery_fail(it, SDBS_NO_WORKERS, it->end, NULL);
        it->failure = SDBS_NO_WORKERS;
        sdbs_delivery_announce(it);
    }
}

void sdbs_dispatcher_await_worker(sdbs_dispatcher *dispatcher) {
    for (int64_t i = 0; i < dispatcher->iterations.count; i++) {
        iteration *it = dispatcher->iterations.entries[i].item;
        it->starved_since = NOT_YET;
    }
}

void sdbs_dispatcher_tick(sdbs_dispatcher *dispatcher, int64_t now) {
    const sdbs_dispatch_options *options = &dispatcher->options;
    dispatcher->now = now;
    for (int64_t i = 0; i < dispatcher->worker_count; i++) {
        const worker *runner = &dispatcher->workers[i];
        if (!(runner->alive || runner->expected) ||
            !overdue(dispatcher, runner->heard_at, options->worker_timeout))
            continue;
        if (runner->alive)
            sdbs_state_emit(dispatcher, (sdbs_event){.kind = SDBS_EVENT_SILENT, .worker = i});
        sdbs_worker_depart(dispatcher, i, runner->alive);
    }
    for (int64_t i = dispatcher->clients.count; i-- > 0;) {
        const client *reader = dispatcher->clients.entries[i].item;
        if (overdue(dispatcher, reader->heard_at, options->client_timeout)) {
            sdbs_state_emit(dispatcher,
                            (sdbs_event){.kind = SDBS_EVENT_RELEASED, .client = reader->id});
            sdbs_client_leave(dispatcher, reader->id);
        }
    }
    bool collecting = now >= dispatcher->next_gc;
    if (collecting)
        dispatcher->next_gc = sdbs_add_capped(now, options->gc_interval);
    for (int64_t i = dispatcher->iterations.count; i-- > 0;) {
        iteration *it = dispatcher->iterations.entries[i].item;
        check_starved(dispatcher, it);
        if (collecting && overdue(dispatcher, it->idle_since, options->gc_timeout))
            sdbs_iteration_collect(dispatcher, it->id);
    }
}

sdbs_dispatcher *sdbs_dispatcher_create(const sdbs_dispatch_options *options) {
    sdbs_dispatcher *dispatcher = calloc(1, sizeof *dispatcher);
    if (dispatcher) {
        dispatcher->options = *options;
        sdbs_link_init(&dispatcher->hungry);
    }
    return dispatcher;
}

void sdbs_dispatcher_free(sdbs_dispatcher *dispatcher) {
    while (dispatcher->iterations.count)
        sdbs_iteration_collect(dispatcher, dispatcher->iterations.entries[0].id);
    free(dispatcher->iterations.entries);
    free(dispatcher->clients.entries);
    free(dispatcher->workers);
    free(dispatcher->events);
    free(dispatcher);
}
