/* A dataset's graph, bound for running: an array of stages, each after all of its inputs.
 *
 * The host describes each stage; sdbs_plan_link derives the rest. After that only the meters
 * change, so any number of threads may evaluate one plan. */
#ifndef SDBS_PLAN_PLAN_H
#define SDBS_PLAN_PLAN_H

#include "core/base/buffers.h"
#include "core/plan/shard.h"
#include "core/rows/block.h"
#include "core/run/meter.h"
#include "core/scheduler/gate.h"

/* A split's bounds are fractions of this, since floating point differs between machines. */
#define SDBS_WHOLE (INT64_C(1) << 62)

typedef enum sdbs_op {
    SDBS_OP_TABLE,       /* `count` places in `table`, from `start` by `step` */
    SDBS_OP_SEQUENCE,    /* `count` elements that the host looks up by position */
    SDBS_OP_MAP,         /* the host replaces each element */
    SDBS_OP_RANDOM_MAP,  /* the same, given a key from `seed` */
    SDBS_OP_SHUFFLE,     /* `seed`, `reshuffle`; a stream's buffer holds `count` */
    SDBS_OP_SPLIT,       /* the part from fraction `start` to `stop` of a shuffle by `seed` */
    SDBS_OP_BATCH,       /* `count` rows each; `drop_remainder` */
    SDBS_OP_TAKE,        /* `count` */
    SDBS_OP_SKIP,        /* `count` */
    SDBS_OP_SHARD,       /* `shard` */
    SDBS_OP_HINT,        /* passes everything; the rewriter may put a shard in its place */
    SDBS_OP_CONCATENATE, /* two inputs */
    SDBS_OP_REPEAT,      /* `count` times, or endlessly if that is negative */
    SDBS_OP_ZIP,         /* any number of inputs */
    SDBS_OP_FILTER,      /* the host keeps or drops each element */
    SDBS_OP_EXPAND,      /* the host makes an iterator of each element, or of no input at all;
                            `count` of them are read in turn */
    SDBS_OP_CACHE,       /* `cache`, `warm`; over a stream, the `count` rows that were built */
    SDBS_OP_REMOTE,      /* other processes run its input, and `count` readers get an element of
                            each round; 0 if the order is not fixed */
    SDBS_OP_COUNT,
} sdbs_op;

typedef struct sdbs_stage {
    /* Described by the host. */
    sdbs_op op;
    int input_count;
    const char *name; /* for messages */
    int64_t count;
    int64_t start;
    int64_t stop;
    int64_t step;
    uint64_t seed;
    sdbs_shard shard;
    bool reshuffle;
    bool drop_remainder;
    bool files;          /* a source of paths, or the stage that reads them */
    bool custom_collate; /* a batch that only the host can make */
    bool instant;        /* a sequence whose lookups are not worth a second thread */
    bool one_thread;     /* iterators that must stay on the thread that made them */
    bool warm;           /* a cache that is expected to have nearly every row */
    bool shared;         /* a remote stage whose input must be the same in other processes */
    sdbs_table *table;
    struct sdbs_cache *cache;
    const int64_t *places; /* if given, the `count` places in `table`, each within it */
    sdbs_gate *gate;       /* limits the threads inside this stage's function; may be NULL */
    void *host;

    /* Derived. */
    const struct sdbs_stage **inputs;
    int index;
    int first; /* where this stage's subgraph begins in the plan */
    bool indexed;
    bool counted; /* its length is known, as an indexed stage's always is */
    bool endless;
    bool unsized;    /* a length that is not known until the plan is bound to run */
    bool calls_host; /* here or upstream */
    bool calls_user; /* the same, not counting readers, lists and collation */
    /* Of a counted stage. If endless, as far as 63-bit positions reach. */
    int64_t length;
    /* The most threads that can usefully evaluate this stage at once. */
    int width;
    uint64_t key;
    /* Tells apart the origins that this stage makes from those that any stage upstream made. */
    uint64_t salt;
    int64_t random_before; /* of a remote stage: the random stages that precede its subgraph */
    sdbs_meter *meter;
} sdbs_stage;

/* What another process must know to yield what a remote stage's input would. */
typedef struct sdbs_occasion {
    int64_t epoch;
    uint64_t epoch_key;
    int64_t start;
    int64_t length; /* of the input, if that is counted */
    int64_t random_before;
} sdbs_occasion;

/* What stages ask of the host. All are called inside it. */
typedef struct sdbs_functions {
    /* Applies the stage's function to `row`, in place: a sequence fills a hole, a map replaces the
     * row, a filter may leave a hole, and an expand leaves an iterator. */
    sdbs_code (*call)(const sdbs_stage *stage, sdbs_row *row, int64_t position, uint64_t key,
                      sdbs_error *error);
    /* Appends what the iterator gives at one step, or returns SDBS_END. `position` counts the rows
     * that the stage has yielded. */
    sdbs_code (*read)(const sdbs_stage *stage, void *iterator, int64_t position, sdbs_block *out,
                      sdbs_error *error);
    /* Makes one batch or, for a zip, one tuple. The caller clears `rows`. */
    sdbs_code (*combine)(const sdbs_stage *stage, sdbs_row *rows, int64_t count, int64_t position,
                         sdbs_buffers *buffers, void **handle, sdbs_error *error);
    /* Roughly the bytes that an object holds. */
    int64_t (*weigh)(void *handle);
    /* Makes a remote stage's iterator. The rows that it gives have their origins. */
    sdbs_code (*connect)(const sdbs_stage *stage, const sdbs_occasion *occasion, void **iterator,
                         sdbs_error *error);
} sdbs_functions;

typedef struct sdbs_plan {
    sdbs_stage *stages;
    int count;
    const sdbs_functions *functions;
    const sdbs_stage **links;
    sdbs_meter *meters;
    bool unmetered;        /* so that a benchmark can tell what the meters cost */
    int64_t random_before; /* the host's, where this is part of a larger graph */
} sdbs_plan;

/* Makes `count` zeroed stages. Free the plan even if this fails. */
sdbs_code sdbs_plan_init(sdbs_plan *plan, int count, const sdbs_functions *functions,
                         sdbs_error *error);
sdbs_code sdbs_plan_link(sdbs_plan *plan, sdbs_error *error);
void sdbs_plan_free(sdbs_plan *plan);

static inline const sdbs_stage *sdbs_plan_root(const sdbs_plan *plan) {
    return &plan->stages[plan->count - 1];
}

/* The position at which a fraction of SDBS_WHOLE cuts `length` elements. */
static inline int64_t sdbs_cut(int64_t length, int64_t fraction) {
    return (int64_t)(((__int128)length * fraction + SDBS_WHOLE / 2) / SDBS_WHOLE);
}

#endif
