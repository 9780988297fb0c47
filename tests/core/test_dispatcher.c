/* The dispatcher alone: simulated workers and clients, on a simulated clock. */
#include <string.h>

#include "check.h"
#include "core/base/wait.h"
#include "core/service/dispatcher.h"

#define WORKER_TIMEOUT 1000
#define CLIENT_TIMEOUT 3000
#define GC_TIMEOUT 5000
#define LONGEST_STREAM 23
#define MOST_CLIENTS 4

typedef struct made {
    int64_t piece, first, count; /* it holds elements first, first + 1, ... */
} made;

typedef struct fake_worker {
    enum { ABSENT, RUNNING, FROZEN, STOPPED } state;
    uint64_t incarnation;
    sdbs_event orders[2];
    int order_count;
    int64_t turn;
    made *held;
    int held_count;
} fake_worker;

typedef struct fake_client {
    int64_t id, machine, read, last;
    bool gone, frozen, stale;
    sdbs_outlook view;
    made pulled; /* the first ticket's piece, which may outlive its worker */
} fake_client;

typedef struct world {
    sdbs_dispatcher *dispatcher;
    sdbs_iteration_spec spec;
    uint64_t random;
    int64_t now, iteration, worker_count, client_count, element_count;
    int64_t poison, raising, deaths, most_held, held;
    bool collected;
    fake_worker *workers;
    fake_client clients[MOST_CLIENTS];
    unsigned char *times_read;
} world;

static int64_t stream_length(int64_t start) {
    return (int64_t)(sdbs_mix((uint64_t)start) % (LONGEST_STREAM + 1));
}

static int64_t chance(world *w, int64_t bound) {
    return random_below(&w->random, bound);
}

static void forget_worker(world *w, fake_worker *worker, int state) {
    w->held -= worker->held_count;
    worker->state = state;
    worker->order_count = worker->held_count = 0;
    worker->turn = 0;
}

static made *find_made(fake_worker *worker, int64_t piece) {
    for (int i = 0; i < worker->held_count; i++) {
        if (worker->held[i].piece == piece)
            return &worker->held[i];
    }
    return NULL;
}

static void carry_out(world *w) {
    const sdbs_event *events;
    int64_t count;
    sdbs_error error = {0};
    CHECK(!sdbs_dispatcher_events(w->dispatcher, &events, &count, &error));
    for (const sdbs_event *event = events; count--; event++) {
        fake_worker *worker = &w->workers[event->worker];
        made *part;
        switch (event->kind) {
        case SDBS_EVENT_ORDER:
            CHECK(worker->state == RUNNING || worker->state == FROZEN);
            CHECK(worker->order_count < 2 && event->order.turn == worker->turn++);
            worker->orders[worker->order_count++] = *event;
            break;
        case SDBS_EVENT_DROP:
            if ((part = find_made(worker, event->piece))) {
                *part = worker->held[--worker->held_count];
                w->held--;
            }
            break;
        case SDBS_EVENT_SILENT:
            CHECK(worker->state == FROZEN);
            forget_worker(w, worker, ABSENT);
            break;
        case SDBS_EVENT_COLLECTED:
            w->collected = true;
            break;
        default:
            for (fake_client *client = w->clients; client < w->clients + w->client_count;
                 client++) {
                client->stale |= client->id == event->client;
                if (client->id == event->client && event->kind == SDBS_EVENT_RELEASED) {
                    CHECK(client->frozen);
                    client->gone = true;
                }
            }
        }
    }
}

static void arrive(world *w, int64_t index) {
    w->workers[index].state = RUNNING;
    sdbs_worker_arrive(w->dispatcher, index, ++w->workers[index].incarnation, index % 2);
    carry_out(w);
}

static void depart(world *w, int64_t index, bool died) {
    fake_worker *worker = &w->workers[index];
    sdbs_event late = worker->orders[0];
    bool was_working = worker->order_count;
    forget_worker(w, worker, died ? ABSENT : STOPPED);
    sdbs_worker_depart(w->dispatcher, index, died);
    carry_out(w);
    if (died && chance(w, 2))
        arrive(w, index);
    if (was_working) { /* Late output of the old incarnation, which would end the split. */
        sdbs_worker_report(w->dispatcher, index, worker->incarnation - (worker->state == RUNNING),
                           w->iteration, late.piece, &(sdbs_report){0});
        carry_out(w);
    }
}

static void work(world *w, int64_t index) {
    fake_worker *worker = &w->workers[index];
    if (worker->state != RUNNING || !worker->order_count)
        return;
    sdbs_event event = worker->orders[0];
    const sdbs_order *order = &event.order;
    made part = {event.piece, order->start + order->offset, order->count};
    if (w->spec.split_size) {
        part.first = order->start * LONGEST_STREAM + order->offset;
        part.count = sdbs_max(0, sdbs_min(part.count, stream_length(order->start) - order->offset));
    }
    CHECK(order->mark.digest == (uint64_t)order->mark.offset * 7);
    if (w->poison >= part.first && w->poison < part.first + part.count) {
        w->deaths++;
        depart(w, index, true);
        return;
    }
    bool failed = w->raising >= part.first && w->raising < part.first + part.count;
    part.count = failed ? w->raising - part.first : part.count;
    worker->orders[0] = worker->orders[1];
    worker->order_count--;
    if (part.count) {
        CHECK((worker->held = realloc(worker->held, (worker->held_count + 1U) * sizeof part)));
        worker->held[worker->held_count++] = part;
        w->most_held = sdbs_max(w->most_held, ++w->held);
    }
    int64_t end = order->offset + part.count;
    sdbs_report report = {part.count, part.count, 1, failed, {end, (uint64_t)end * 7}};
    sdbs_worker_report(w->dispatcher, index, worker->incarnation, w->iteration, part.piece,
                       &report);
    carry_out(w);
}

static void pull_or_read(world *w, fake_client *client) {
    if (client->gone || client->frozen)
        return;
    if (client->stale)
        CHECK(sdbs_client_view(w->dispatcher, client->id, &client->view));
    client->stale = false;
    const sdbs_ticket *ticket = client->view.tickets;
    if (!client->view.ticket_count) {
        if (client->view.outcome) {
            client->gone = true;
            sdbs_client_leave(w->dispatcher, client->id);
        }
    } else if (client->pulled.piece == ticket->piece) {
        for (int64_t i = 0; i < ticket->count; i++) {
            int64_t row = ticket->first + i * ticket->step, element = client->pulled.first + row;
            CHECK(row < client->pulled.count);
            if (!w->spec.split_size && w->spec.sharing != SDBS_DIVIDED)
                CHECK(element == w->spec.start + client->read * ticket->step +
                                     (ticket->step > 1 ? client - w->clients : 0));
            w->times_read[element]++;
            client->read++;
        }
        sdbs_client_advance(w->dispatcher, client->id, ticket->end);
        client->stale = true;
    } else if (ticket->worker != SDBS_NOBODY) {
        fake_worker *worker = &w->workers[ticket->worker];
        CHECK(worker->incarnation == ticket->incarnation && find_made(worker, ticket->piece));
        CHECK(!w->spec.local || w->deaths || ticket->worker % 2 == client->machine);
        if (worker->state == RUNNING)
            client->pulled = *find_made(worker, ticket->piece);
    }
    carry_out(w);
}

static void pass_time(world *w, int64_t time) {
    for (int64_t i = 0; i < w->worker_count; i++) {
        if (w->workers[i].state == RUNNING)
            sdbs_worker_beat(w->dispatcher, i, w->workers[i].incarnation);
    }
    for (int64_t i = 0; i < w->client_count; i++) {
        if (!w->clients[i].frozen)
            sdbs_client_beat(w->dispatcher, w->clients[i].id);
    }
    sdbs_dispatcher_tick(w->dispatcher, w->now += time);
    carry_out(w);
}

static void join(world *w) {
    fake_client *client = &w->clients[w->client_count];
    *client = (fake_client){.machine = w->client_count % 2, .stale = true, .pulled.piece = -1};
    client->id = sdbs_client_join(w->dispatcher, w->iteration, w->client_count++, client->machine);
    client->gone = client->id == SDBS_NOBODY;
}

static world begin(uint64_t seed, sdbs_iteration_spec spec, int64_t workers, int64_t clients,
                   int64_t piece_count) {
    sdbs_dispatch_options options = {WORKER_TIMEOUT, CLIENT_TIMEOUT, 100,         GC_TIMEOUT,
                                     1000,           1000,           piece_count, 40};
    world w = {
        .spec = spec, .random = seed << 32, .worker_count = workers, .poison = -1, .raising = -1};
    w.element_count = spec.stop * (spec.split_size ? LONGEST_STREAM : 1);
    CHECK((w.dispatcher = sdbs_dispatcher_create(&options)));
    CHECK((w.workers = calloc((size_t)workers, sizeof *w.workers)));
    CHECK((w.times_read = calloc((size_t)w.element_count + 1, 1)));
    for (int64_t i = 0; i < workers; i++)
        arrive(&w, i);
    w.iteration = sdbs_iteration_open(w.dispatcher, &spec);
    while (w.client_count < clients)
        join(&w);
    carry_out(&w);
    return w;
}

static void end(world *w) {
    sdbs_dispatcher_free(w->dispatcher);
    for (int64_t i = 0; i < w->worker_count; i++)
        free(w->workers[i].held);
    free(w->workers);
    free(w->times_read);
}

static bool everyone_gone(const world *w) {
    for (int64_t i = 0; i < w->client_count; i++) {
        if (!w->clients[i].gone)
            return false;
    }
    return true;
}

/* Bad luck spares a worker that is redoing work, or it would pass for poison. */
static void mishap(world *w) {
    int64_t index = chance(w, w->worker_count);
    fake_worker *worker = &w->workers[index];
    if (worker->state != RUNNING)
        return;
    bool spared = w->deaths++ >= SDBS_FATAL_DEATHS - 1 && worker->order_count < 2;
    if (chance(w, 4) == 0 && index > 1)
        depart(w, index, false);
    else if (!spared && chance(w, 2))
        depart(w, index, true);
    else if (!spared)
        worker->state = FROZEN;
}

static void run(world *w, int64_t mishap_odds) {
    for (int64_t step = 0; !everyone_gone(w); step++) {
        CHECK(step < 2000000);
        int64_t index = chance(w, w->worker_count);
        work(w, index);
        pull_or_read(w, &w->clients[chance(w, w->client_count)]);
        if (mishap_odds && !chance(w, mishap_odds))
            mishap(w);
        if (w->workers[index].state == ABSENT && !chance(w, 8))
            arrive(w, index);
        if (!chance(w, 4))
            pass_time(w, w->workers[index].state == FROZEN ? 40 : 1);
    }
}

static bool exists(const world *w, int64_t element) {
    int64_t start = element / LONGEST_STREAM;
    if (!w->spec.split_size)
        return element >= w->spec.start;
    return start % w->spec.split_size == 0 && element % LONGEST_STREAM < stream_length(start);
}

static void check_each_read_once(const world *w) {
    int times = w->spec.sharing == SDBS_BROADCAST ? (int)w->client_count : 1;
    int64_t missing = 0;
    for (int64_t i = 0; i < w->element_count; i++) {
        CHECK(!w->times_read[i] || (exists(w, i) && w->times_read[i] == times));
        missing += exists(w, i) && !w->times_read[i];
    }
    bool coordinated = w->spec.sharing == SDBS_COORDINATED;
    CHECK(missing < (coordinated ? w->client_count : 1));
    for (int64_t i = 0; i < w->client_count; i++) {
        CHECK(w->clients[i].view.outcome == SDBS_COMPLETE);
        CHECK(!coordinated || w->clients[i].read == w->clients[0].read);
    }
}

static void every_element_once_whatever_befalls_the_workers(void) {
    static const int64_t homes[] = {0, 1, 2, 3, 4, 5};
    for (uint64_t seed = 0; seed < 1200; seed++) {
        uint64_t random = seed;
        sdbs_iteration_spec spec = {.stop = random_below(&random, 200), .sharing = seed % 4};
        int64_t clients = spec.sharing ? 1 + random_below(&random, MOST_CLIENTS) : 1;
        spec.consumers = clients;
        if (seed / 4 % 3 == 0)
            spec.start = random_below(&random, spec.stop + 1);
        else if (seed / 4 % 3 == 1)
            spec.split_size = 1 + random_below(&random, 9);
        else
            spec.split_size = 1, spec.stop = 6, spec.homes = homes;
        spec.local = !spec.homes && spec.sharing <= SDBS_DIVIDED && seed % 5 == 0;
        world w = begin(seed, spec, 2 + random_below(&random, 5), clients, 1 + seed % 11);
        run(&w, seed % 7 ? 25 : 0);
        check_each_read_once(&w);
        CHECK(w.collected == (spec.sharing == SDBS_PRIVATE));
        for (int i = 0; i < 12; i++)
            pass_time(&w, GC_TIMEOUT / 10);
        CHECK(w.collected);
        end(&w);
    }
}

static void poison_is_named_after_three_deaths(void) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        world w = begin(seed, (sdbs_iteration_spec){.stop = 200}, 3, 1, 16);
        w.poison = chance(&w, 200);
        run(&w, 0);
        const sdbs_outlook *view = &w.clients[0].view;
        CHECK(view->outcome == SDBS_POISONED && w.clients[0].read == w.poison);
        CHECK(view->details[0] == w.poison && view->details[1] == w.poison + 1);
        CHECK(w.deaths == SDBS_FATAL_DEATHS);
        end(&w);
    }
}

static void an_exception_comes_at_its_turn(void) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        world w = begin(seed, (sdbs_iteration_spec){.stop = 200}, 3, 1, 16);
        w.raising = chance(&w, 200);
        run(&w, 25);
        CHECK(w.clients[0].view.outcome == SDBS_RAISED && w.clients[0].read == w.raising);
        end(&w);
    }
}

static void a_paused_client_stops_the_workers_and_is_never_collected(void) {
    for (sdbs_sharing sharing = SDBS_PRIVATE; sharing <= SDBS_BROADCAST; sharing++) {
        sdbs_iteration_spec spec = {.stop = 5000, .sharing = sharing, .consumers = 1};
        world w = begin(0, spec, 3, 1, 4);
        for (int i = 0; i < 1000; i++) {
            work(&w, i % 3);
            pass_time(&w, GC_TIMEOUT / 10);
        }
        CHECK(w.most_held <= 3 * 4 + SDBS_MAX_TICKETS && !w.collected);
        run(&w, 0);
        check_each_read_once(&w);
        CHECK(w.most_held <= 40);
        end(&w);
    }
}

static void a_silent_client_is_released(void) {
    for (sdbs_sharing sharing = SDBS_DIVIDED; sharing <= SDBS_BROADCAST; sharing++) {
        sdbs_iteration_spec spec = {.stop = 5000, .sharing = sharing, .consumers = 2};
        world w = begin(0, spec, 2, 2, 4);
        w.clients[1].frozen = true;
        run(&w, 0);
        sdbs_outlook view;
        CHECK(!sdbs_client_view(w.dispatcher, w.clients[1].id, &view));
        view = w.clients[0].view;
        if (sharing == SDBS_COORDINATED)
            CHECK(view.outcome == SDBS_CONSUMER_LOST && view.details[0] == 1);
        else
            CHECK(view.outcome == SDBS_COMPLETE &&
                  w.clients[0].read >= (sharing == SDBS_BROADCAST ? 5000 : 5000 - 2 * 4));
        join(&w);
        CHECK(w.clients[2].gone == (sharing != SDBS_DIVIDED));
        end(&w);
    }
}

static void no_worker_left_is_an_error_after_the_timeout(void) {
    world w = begin(0, (sdbs_iteration_spec){.stop = 100}, 1, 1, 4);
    work(&w, 0);
    depart(&w, 0, false);
    run(&w, 0);
    CHECK(w.clients[0].view.outcome == SDBS_NO_WORKERS);
    CHECK(w.now >= WORKER_TIMEOUT && w.now < WORKER_TIMEOUT + 10);
    end(&w);
}

__attribute__((unused)) static void a_thousand_workers_and_a_million_splits(void) {
    world w = begin(0, (sdbs_iteration_spec){.stop = 1000000}, 1000, 1, 1);
    fake_client *client = w.clients;
    int64_t began = sdbs_now();
    for (int round = 0; !client->gone; round++) {
        CHECK(round < 100000);
        for (int64_t i = 0; i < w.worker_count; i++) {
            work(&w, i);
            if (w.workers[i].state == ABSENT)
                arrive(&w, i);
        }
        for (int64_t before = -1; before != client->read;) {
            before = client->read;
            pull_or_read(&w, client);
            pull_or_read(&w, client);
        }
        if (round % 4 == 0)
            mishap(&w);
        pass_time(&w, WORKER_TIMEOUT / 3);
    }
    check_each_read_once(&w);
    printf("  %.2f million splits a second\n", 1e3 / (double)(sdbs_now() - began) * 1e6);
    end(&w);
}

int main(void) {
    RUN(every_element_once_whatever_befalls_the_workers);
    RUN(poison_is_named_after_three_deaths);
    RUN(an_exception_comes_at_its_turn);
    RUN(a_paused_client_stops_the_workers_and_is_never_collected);
    RUN(a_silent_client_is_released);
    RUN(no_worker_left_is_an_error_after_the_timeout);
#ifndef __SANITIZE_THREAD__ /* it has one thread, and would only be slow */
    RUN(a_thousand_workers_and_a_million_splits);
#endif
}
