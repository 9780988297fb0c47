/* An ordered ring: the elements of one segment, made by jobs on many threads and read in order.
 *
 * A job takes its place in the ring before it starts, so the ring is all the flow control there
 * is: it has about twice as many places as threads may work, is bounded in bytes, and is always
 * open to the job that is due. reader.h says who reads a ring, and work.h who runs its jobs.
 *
 * All of this is under the pool's lock, but for the segment, and a job that is done is its
 * reader's. */
#ifndef SDBS_RUN_RING_H
#define SDBS_RUN_RING_H

#include "core/run/pass.h"
#include "core/run/segment.h"

typedef struct sdbs_job {
    struct sdbs_job *next;
    sdbs_block rows;
    int64_t reserved; /* its share of the ring's `held` */
    int64_t read;
    bool done;
    sdbs_code code;
    sdbs_error error;
} sdbs_job;

typedef struct sdbs_ring {
    sdbs_pass *pass;
    struct sdbs_ring *later;
    sdbs_segment segment;
    int64_t next; /* the first element that no job has */
    int64_t stop;
    sdbs_job *first;
    sdbs_job *last;
    int jobs;
    int running;
    int64_t held; /* elements begun and not yet read */
    int users;    /* the reader until it closes, each running job, and a resident thread */
    bool root;    /* its reader is the consumer */
    bool pulling; /* a job is reading the stream's input */
    bool exhausted;
    bool starved;  /* exhausted by a lack of memory */
    bool awaited;  /* its reader is waiting */
    bool resident; /* only one thread, which does nothing else, may run its jobs */
    bool occupied; /* that thread has come */
    bool solo;     /* for now, its jobs are left to the consumer */
    atomic_bool closed;
} sdbs_ring;

/* Without the lock. Makes a ring and lets threads find it; the caller is its first user. `start`
 * and `stop` bound the positions of an indexed stage. */
sdbs_code sdbs_ring_open(sdbs_pass *pass, const sdbs_reading *reading, int64_t start, int64_t stop,
                         sdbs_ring **out, sdbs_error *error);
/* Without the lock. The reader lets go. */
void sdbs_ring_close(sdbs_ring *ring);
/* Frees the ring if this was its last user, unlocking meanwhile. That may enter the host. */
void sdbs_ring_drop_user(sdbs_ring *ring);

static inline sdbs_pace *sdbs_ring_pace(const sdbs_ring *ring) {
    return &ring->pass->paces[ring->segment.reading.stage->index];
}

/* Whether it will begin no more jobs. */
static inline bool sdbs_ring_finished(const sdbs_ring *ring) {
    return ring->exhausted || ring->closed || ring->pass->cancelled;
}

bool sdbs_ring_can_start(const sdbs_ring *ring);

/* Runs the next job, of at most `want` elements, or does what that first needs. Unlocks meanwhile.
 * `reader` is NULL on a free thread, which returns outside the host unless the ring is gone by
 * then. */
void sdbs_ring_advance(sdbs_ring *ring, sdbs_context *reader, int64_t want);

/* The reader has taken `count` more rows of the first job, and its error if none are left. */
void sdbs_ring_consume(sdbs_ring *ring, int64_t count);

/* Without the lock. Frees a list of jobs. */
void sdbs_jobs_free(sdbs_job *first);

#endif
