/* The dispatcher's state machine. It is given the time, does no I/O, and is not thread-safe.
 *
 * An iteration is cut into splits, and a split's output into pieces, each known by its split and
 * offset. A piece's life:
 *
 *     ordered from a worker -> made -> given its position -> read by its clients -> dropped
 *        ^                       |            |
 *        +---- worker lost ------+------------+
 *
 * A piece keeps its bounds and its position when it is made again, and a client reads in the order
 * of positions: that is why each element arrives exactly once. Workers make only what is ordered,
 * and only a few pieces are ordered ahead of the readers: that is the whole flow control.
 *
 * Calls that change something queue events for the caller to carry out. If memory runs out, the
 * state stays sound but stops advancing, and sdbs_dispatcher_events fails from then on. Unknown ids
 * and stale incarnations are ignored. */
#ifndef SDBS_SERVICE_DISPATCHER_H
#define SDBS_SERVICE_DISPATCHER_H

#include <stdbool.h>
#include <stdint.h>

#include "core/base/error.h"

#define SDBS_MAX_TICKETS 8  /* pieces that a client may hold unread */
#define SDBS_FATAL_DEATHS 3 /* workers that one piece may kill */
#define SDBS_NOBODY (-1)

typedef struct sdbs_dispatcher sdbs_dispatcher;

typedef struct sdbs_dispatch_options {
    int64_t worker_timeout, client_timeout, gc_interval, gc_timeout;
    int64_t piece_time, piece_bytes; /* a piece is sized to reach the first of these */
    int64_t piece_count;             /* but holds no more elements than this */
    int64_t broadcast_bytes;         /* how far a broadcast's clients may drift apart */
} sdbs_dispatch_options;

typedef enum sdbs_sharing {
    SDBS_PRIVATE, /* one client, and collected as soon as it leaves */
    SDBS_DIVIDED,
    SDBS_COORDINATED,
    SDBS_BROADCAST,
} sdbs_sharing;

typedef struct sdbs_iteration_spec {
    int64_t start, stop; /* the positions to cut into splits */
    /* 0: each position is one element, and they are delivered in order. Otherwise so many
     * positions make a split, which is a stream of unknown length. */
    int64_t split_size;
    /* NULL, or for each split the worker that should run it. They then all run at once. */
    const int64_t *homes;
    sdbs_sharing sharing;
    int64_t consumers; /* if coordinated */
    bool local;        /* only workers on a client's machine take part */
} sdbs_iteration_spec;

/* What a stream had yielded up to `offset`. A worker that replays it must find the same. */
typedef struct sdbs_mark {
    int64_t offset;
    uint64_t digest;
} sdbs_mark;

typedef struct sdbs_order {
    int64_t task; /* one worker's part in one iteration */
    int64_t turn; /* counts the task's orders, which its worker carries out in turn */
    int64_t start, stop;
    int64_t offset, count;
    sdbs_mark mark;
} sdbs_order;

typedef struct sdbs_report {
    int64_t count; /* fewer than were ordered at the end of a split, or before a failure */
    int64_t bytes, time;
    bool failed;
    sdbs_mark mark;
} sdbs_report;

typedef enum sdbs_event_kind {
    SDBS_EVENT_ORDER,     /* `worker` is to make `piece` of `iteration` */
    SDBS_EVENT_DROP,      /* `worker` may free it */
    SDBS_EVENT_NEWS,      /* the view of `client` may have changed */
    SDBS_EVENT_SILENT,    /* `worker` missed its heartbeats, and is lost */
    SDBS_EVENT_RELEASED,  /* so did `client`; this precedes the drops that follow from it */
    SDBS_EVENT_COLLECTED, /* `iteration` is gone; `finished` if all of it had been handed out */
} sdbs_event_kind;

typedef struct sdbs_event {
    sdbs_event_kind kind;
    int64_t iteration, worker, client, piece;
    bool finished;
    sdbs_order order;
} sdbs_event;

/* A client is to read rows first, first + step, ... of a piece, and then to say that it is done
 * with everything before `end`. */
typedef struct sdbs_ticket {
    int64_t piece;
    int64_t worker; /* SDBS_NOBODY while the piece is being made again */
    uint64_t incarnation;
    int64_t first, step, count;
    int64_t end;
} sdbs_ticket;

typedef enum sdbs_ending {
    SDBS_RUNNING,
    SDBS_COMPLETE,
    SDBS_RAISED,   /* details: the piece whose report was a failure */
    SDBS_DIVERGED, /* a piece came out with another length; details as for the next */
    SDBS_POISONED, /* details: the split's start and stop, the piece's offset and count */
    SDBS_NO_WORKERS,
    SDBS_CONSUMER_LOST, /* details: which */
} sdbs_ending;

typedef struct sdbs_outlook {
    sdbs_ticket tickets[SDBS_MAX_TICKETS];
    int ticket_count;
    sdbs_ending outcome; /* what follows the last of these tickets */
    int64_t details[4];
} sdbs_outlook;

typedef struct sdbs_progress {
    int64_t clients, splits, pieces, elements;
    bool finished;
} sdbs_progress;

/* NULL if out of memory. */
sdbs_dispatcher *sdbs_dispatcher_create(const sdbs_dispatch_options *options);
void sdbs_dispatcher_free(sdbs_dispatcher *dispatcher);

/* Sets the time for the calls that follow, and applies the timeouts. */
void sdbs_dispatcher_tick(sdbs_dispatcher *dispatcher, int64_t now);
/* Takes the queued events, which stay valid until the next call of any kind. */
sdbs_code sdbs_dispatcher_events(sdbs_dispatcher *dispatcher, const sdbs_event **events,
                                 int64_t *count, sdbs_error *error);

/* Says that a worker is starting. The wait that ends in SDBS_NO_WORKERS begins anew. */
void sdbs_dispatcher_await_worker(sdbs_dispatcher *dispatcher);
/* Workers are numbered by the caller, from 0 and without large gaps. */
void sdbs_worker_arrive(sdbs_dispatcher *dispatcher, int64_t worker, uint64_t incarnation,
                        int64_t machine);
void sdbs_worker_beat(sdbs_dispatcher *dispatcher, int64_t worker, uint64_t incarnation);
/* If it `died`, its work is under suspicion, and its shares wait a while for its replacement. */
void sdbs_worker_depart(sdbs_dispatcher *dispatcher, int64_t worker, bool died);
void sdbs_worker_report(sdbs_dispatcher *dispatcher, int64_t worker, uint64_t incarnation,
                        int64_t iteration, int64_t piece, const sdbs_report *report);

/* Returns its id, or SDBS_NOBODY if out of memory. Work begins when a client joins. */
int64_t sdbs_iteration_open(sdbs_dispatcher *dispatcher, const sdbs_iteration_spec *spec);
void sdbs_iteration_collect(sdbs_dispatcher *dispatcher, int64_t iteration);
bool sdbs_iteration_progress(sdbs_dispatcher *dispatcher, int64_t iteration,
                             sdbs_progress *progress);
/* The id of a worker's task in an iteration, or SDBS_NOBODY if it takes no part. */
int64_t sdbs_iteration_task(sdbs_dispatcher *dispatcher, int64_t iteration, int64_t worker);

/* Returns its id, or SDBS_NOBODY if it comes too late for a broadcast. All the consumers of a
 * coordinated iteration must be joined at its start, each with its `seat`. */
int64_t sdbs_client_join(sdbs_dispatcher *dispatcher, int64_t iteration, int64_t seat,
                         int64_t machine);
void sdbs_client_beat(sdbs_dispatcher *dispatcher, int64_t client);
/* The client has read its tickets up to `end`. */
void sdbs_client_advance(sdbs_dispatcher *dispatcher, int64_t client, int64_t end);
void sdbs_client_leave(sdbs_dispatcher *dispatcher, int64_t client);
/* False if the client has been released. */
bool sdbs_client_view(sdbs_dispatcher *dispatcher, int64_t client, sdbs_outlook *view);

#endif
