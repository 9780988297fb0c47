/* The chunks of some files, and those of them that are in memory.
 *
 * A chunk is the least that is worth reading at once. The pool's owner says how to load one. A
 * reader loads what it needs itself, unless another thread already is; the pool's own threads load
 * what is expected. A failure ahead of need is dropped: the reader will meet it again.
 *
 * To make room for a chunk that is needed, the least recently used ones go. One that is only
 * expected may replace just those that are finished with, so fetching ahead never causes rereading.
 *
 * The one lock is that of the threads. Nothing is loaded or dropped under it. */
#ifndef SDBS_FILES_POOL_H
#define SDBS_FILES_POOL_H

#include <stdatomic.h>
#include <stdbool.h>

#include "core/scheduler/threads.h"

typedef struct sdbs_chunk {
    int64_t first; /* the position of its first row */
    int64_t rows;  /* at least one */
    int64_t bytes; /* what it is thought to take in memory */
    int64_t file;
    bool kept; /* false if loading it only warms the page cache */
    /* The pool's. */
    struct sdbs_resident *resident;
    int64_t tried_in; /* the last pass in which it was fetched ahead and not kept */
} sdbs_chunk;

typedef struct sdbs_loaded {
    void *value; /* NULL if there is nothing to keep */
    int64_t bytes;
} sdbs_loaded;

/* Called on any thread, with no lock held. They may enter the host. */
typedef struct sdbs_pool_owner {
    sdbs_code (*load)(void *owner, int64_t chunk, sdbs_loaded *loaded, sdbs_error *error);
    void (*drop)(void *value);
    /* Tells the user that chunks are read over and over. */
    sdbs_code (*warn)(void *owner, sdbs_error *error);
    void (*destroy)(void *owner);
} sdbs_pool_owner;

typedef struct sdbs_pool_counts {
    _Atomic int64_t read_bytes;
    _Atomic int64_t delivered_bytes;
    _Atomic int64_t loads;
    _Atomic int64_t wasted_loads; /* dropped after less than an eighth of their rows were used */
    _Atomic int64_t requests;     /* for single rows */
    _Atomic int64_t held_bytes;
} sdbs_pool_counts;

/* Lives inside its owner. */
typedef struct sdbs_pool {
    sdbs_chunk *chunks;
    int64_t count;
    int64_t rows;
    int64_t memory;
    int64_t kept_bytes; /* what all the chunks together would take */
    bool holds_all;
    sdbs_pool_counts counts;
    _Atomic int64_t pass_started;
    atomic_bool guided; /* in this pass, somebody else says which chunks to expect */

    const sdbs_pool_owner *calls;
    void *owner;
    sdbs_threads threads;
    pthread_cond_t changed;
    struct sdbs_resident *newest; /* by last use */
    struct sdbs_resident *oldest;
    struct sdbs_resident *first_queued;
    struct sdbs_resident *last_queued;
    int64_t residents;
    int64_t uses;
    int64_t later_bytes;         /* of the chunks that are held for later */
    _Atomic int64_t most_in_use; /* bytes of the others, at any time in this pass */
    _Atomic int64_t last_chunk;
    _Atomic int64_t streak;
    atomic_bool warned;
} sdbs_pool;

/* Takes over `chunks`, from malloc, and fills in their `first`. */
void sdbs_pool_init(sdbs_pool *pool, sdbs_chunk *chunks, int64_t count, int64_t memory, int threads,
                    const sdbs_pool_owner *calls, void *owner);
/* Nobody may be reading. The owner is destroyed once no chunk is being fetched ahead. */
void sdbs_pool_release(sdbs_pool *pool);

void sdbs_pool_begin_pass(sdbs_pool *pool);

/* Finds the chunk of each position. Returns whether the pool is being read in order, in which case
 * it expects the next chunks. */
bool sdbs_pool_locate(sdbs_pool *pool, const int64_t *positions, int64_t count, int64_t *chunks);

typedef enum sdbs_when { SDBS_NOW, SDBS_LATER } sdbs_when;

/* Starts to fetch a chunk, if there is room. One for later must leave free as much as has been in
 * use at once: the room of a finished chunk is soon needed by its successor. */
void sdbs_pool_expect(sdbs_pool *pool, int64_t chunk, sdbs_when when);

/* Whether the chunk is in memory, or on its way, because it was expected. If not, its rows are
 * being read at random, and few of them will be wanted before it has to go again. */
bool sdbs_pool_expects(sdbs_pool *pool, int64_t chunk);

/* Before reading from these chunks: if all the pool's fit in memory, starts to fetch them. */
void sdbs_pool_expect_all(sdbs_pool *pool, const int64_t *chunks, int64_t count);

/* After reading: has the owner warn, once, if most of what is fetched goes to waste. */
sdbs_code sdbs_pool_watch(sdbs_pool *pool, sdbs_error *error);

/* The chunk's value, which stays until sdbs_pool_leave. A thread may be in one chunk at a time. */
sdbs_code sdbs_pool_enter(sdbs_pool *pool, int64_t chunk, void **value, sdbs_error *error);
void sdbs_pool_leave(sdbs_pool *pool, int64_t chunk, int64_t rows_used);

#endif
