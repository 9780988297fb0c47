/* The inside of the dispatcher, which three files share: dispatcher.c knows who is alive,
 * production.c what each worker is to make, and delivery.c who is to read it. */
#ifndef SDBS_SERVICE_STATE_H
#define SDBS_SERVICE_STATE_H

#include "core/service/containers.h"
#include "core/service/dispatcher.h"

#define ORDERS_AT_ONCE 2 /* for each task: one runs, and one hides the round trip */

typedef struct worker {
    bool alive;
    bool expected; /* it died, and its replacement is on the way */
    uint64_t incarnation;
    int64_t machine;
    int64_t heard_at;
    int64_t orders;       /* unanswered, over all iterations */
    struct task *claimed; /* by a task that has a suspect to try alone */
} worker;

typedef enum piece_state {
    PIECE_WANTED,
    PIECE_ORDERED,
    PIECE_REPORTED, /* but the order before it is not */
    PIECE_MADE,
    PIECE_VOID, /* it stands only for its failure */
} piece_state;

typedef struct piece {
    sdbs_link in_split;
    sdbs_link in_line; /* the iteration's `unplaced`, `ready` or `placed`, or a client's `held` */
    struct split *split;
    int64_t id, offset, count;
    int64_t position; /* in the order of delivery; SDBS_NOBODY until it is placed */
    piece_state state;
    bool known; /* it has been made once, so `count` and `mark` are final */
    int deaths;
    sdbs_ending failure; /* what follows its elements, or SDBS_RUNNING */
    sdbs_mark mark;
    int64_t bytes;
    sdbs_report report;
} piece;

typedef struct split {
    sdbs_link in_owner; /* its task's `splits`, or the iteration's `orphans` */
    sdbs_link pieces;   /* by offset */
    struct task *task;
    int64_t start, stop;
    int64_t home;
    int64_t next_offset;
    bool ended;
    sdbs_mark mark; /* the furthest reported */
} split;

typedef struct task {
    sdbs_link in_hungry;
    sdbs_link splits;
    struct iteration *iteration;
    int64_t id, worker, turns;
    piece *orders[ORDERS_AT_ONCE];
    int order_count;
    int64_t ahead; /* its pieces that have no position yet */
} task;

typedef struct client {
    sdbs_link in_iteration;
    sdbs_link held; /* its own pieces, where each piece has one reader */
    struct iteration *iteration;
    int64_t id, seat, machine;
    int64_t heard_at;
    int64_t done;
    bool has_news;
} client;

typedef struct iteration {
    sdbs_dispatcher *dispatcher;
    int64_t id;
    sdbs_iteration_spec spec; /* `start` advances as splits are cut */
    sdbs_registry tasks;      /* by worker */
    sdbs_link clients, orphans;
    sdbs_link unplaced; /* in the order in which they were cut */
    sdbs_link ready;    /* made, where any order will do */
    sdbs_link placed;   /* where each piece has many readers */
    int64_t piece_size, least_size;
    int64_t splits, open_splits, pieces;
    int64_t end; /* the next position */
    int64_t placed_count, placed_bytes;
    bool start_dropped;
    int64_t idle_since, starved_since;
    sdbs_ending failure; /* unless SDBS_RUNNING, delivery ends with it at position `limit` */
    int64_t limit;
    int64_t details[4];
} iteration;

struct sdbs_dispatcher {
    sdbs_dispatch_options options;
    int64_t now, next_gc, next_id, next_iteration;
    worker *workers;
    int64_t worker_count, worker_capacity;
    sdbs_registry iterations, clients;
    sdbs_link hungry; /* tasks that may be able to take an order */
    sdbs_event *events;
    int64_t event_count, event_capacity;
    bool out_of_memory;
};

/* dispatcher.c */
void *sdbs_state_allocate(sdbs_dispatcher *dispatcher, size_t bytes);
void sdbs_state_emit(sdbs_dispatcher *dispatcher, sdbs_event event);

/* production.c */
bool sdbs_is_ordered(const iteration *it);
bool sdbs_split_add(iteration *it, int64_t home);
void sdbs_piece_free(iteration *it, piece *done);
/* Makes the iteration's tasks those of the workers that may now take part. */
void sdbs_tasks_review(iteration *it, int64_t dead_worker);
void sdbs_tasks_wake(iteration *it);
void sdbs_task_wake(task *hungry);
void sdbs_task_report(task *maker, int64_t piece_id, const sdbs_report *report);
void sdbs_production_run(sdbs_dispatcher *dispatcher);
void sdbs_production_free(iteration *it);

/* delivery.c */
void sdbs_delivery_run(iteration *it);
void sdbs_delivery_announce(iteration *it);
bool sdbs_all_placed(const iteration *it);
void sdbs_delivery_fail(iteration *it, sdbs_ending failure, int64_t limit, const piece *cause);
void sdbs_delivery_forget(client *gone);
void sdbs_delivery_view(client *reader, sdbs_outlook *view);

#endif
