/* An operation: everything that the engine asks of one kind of stage. Each has a file in ops/, and
 * a line in ops/all.c.
 *
 * No field has a default. One that is left out stops the import, or the first plan that uses the
 * operation, with its name. Where a field does not apply, say so with one of the stand-ins below.
 */
#ifndef SDBS_PLAN_OP_H
#define SDBS_PLAN_OP_H

#include <stddef.h>

#include "core/plan/shard.h"
#include "core/rows/block.h"

typedef struct sdbs_stage sdbs_stage;
typedef struct sdbs_context sdbs_context;

/* The host fills in a stage's parameters from its description, which must give each of them. All
 * pointers last as long as the plan. The C type of each kind is: */
typedef enum sdbs_parameter_kind {
    SDBS_INTEGER_PARAMETER = 1, /* int64_t */
    SDBS_SEED_PARAMETER,        /* uint64_t */
    SDBS_FLAG_PARAMETER,        /* bool */
    SDBS_SHARD_PARAMETER,       /* sdbs_shard */
    /* For each of the rest, None gives zero. */
    SDBS_TEXT_PARAMETER,    /* const char *, in UTF-8 */
    SDBS_OBJECT_PARAMETER,  /* void *, a borrowed handle of any host object */
    SDBS_MEMORY_PARAMETER,  /* sdbs_memory, from bytes or an array in one piece */
    SDBS_POINTER_PARAMETER, /* the pointer in a capsule that is named "sdbs." and then `name` */
    SDBS_TABLE_PARAMETER,   /* sdbs_table *, a lasting one, from an element of columns */
    SDBS_GATE_PARAMETER,    /* sdbs_gate *, from a Limiter */
    SDBS_CACHE_PARAMETER,   /* sdbs_cache *, from a CacheStore */
} sdbs_parameter_kind;

typedef struct sdbs_memory {
    const void *data;
    int64_t bytes;
} sdbs_memory;

typedef struct sdbs_parameter {
    const char *name;
    sdbs_parameter_kind kind;
    size_t offset;
} sdbs_parameter;

/* As in SDBS_PARAMETER(INTEGER, batch, size), for the member `size` of the struct `batch`. */
#define SDBS_PARAMETER(kind, type, member)                                                         \
    {#member, SDBS_##kind##_PARAMETER, offsetof(type, member)}

typedef enum sdbs_arity {
    SDBS_NO_INPUT = 1,
    SDBS_ONE_INPUT,
    SDBS_AT_MOST_ONE_INPUT,
    SDBS_MANY_INPUTS, /* one or more */
} sdbs_arity;

/* A random stage gets a key from its seed and its place in the graph: see keys.h. */
typedef enum sdbs_randomness {
    SDBS_NOT_RANDOM = 1,
    SDBS_RANDOM_ONCE, /* the same in every epoch */
    SDBS_RANDOM_EACH_EPOCH,
} sdbs_randomness;

typedef enum sdbs_origins {
    SDBS_KEEPS_ORIGINS = 1,
    SDBS_MAKES_ORIGINS, /* it gets a salt, so that they differ from those made upstream */
} sdbs_origins;

/* This decides which threads run a stage, and in how large pieces. It never changes a result. */
typedef enum sdbs_effort {
    SDBS_MOVES_ROWS = 1, /* cheap: it works on positions, or copies memory */
    SDBS_NATIVE_WORK,    /* costly, and done outside the host, so worth many threads */
    SDBS_HOST_WORK,      /* our own code in the host, such as a reader */
    SDBS_USER_CODE,
} sdbs_effort;

/* What a stage means to the rewriter, which looks for the place to put a shard. */
typedef enum sdbs_role {
    SDBS_NO_ROLE = 1,
    SDBS_LISTS_FILES,
    SDBS_READS_FILES,  /* its input is the list */
    SDBS_CHOOSES_ROWS, /* it yields only some of its input */
    SDBS_HOLDS_OUT,    /* the same, and other datasets rely on getting the rest */
    SDBS_NAMES_ROWS,   /* it goes by positions in its whole input, so no shard may precede it */
    SDBS_GROUPS_ROWS,  /* it makes one element of several */
    SDBS_MARKS_SHARD,  /* policy "hint" replaces it */
    SDBS_PAIRS_ROWS,   /* its inputs must stay in step */
    SDBS_EXCUSES,      /* it ignores failures upstream: see run/excuse.h */
} sdbs_role;

typedef struct sdbs_traits {
    sdbs_randomness randomness;
    sdbs_origins origins;
    sdbs_effort effort;
    sdbs_role role;
    /* These three are zero where they do not apply. */
    uint64_t seed;
    struct sdbs_gate *gate; /* limits the threads inside its function */
    bool one_thread;        /* its iterators must stay on the thread that made them */
} sdbs_traits;

/* Appends the elements of an indexed stage at `positions`, which it may overwrite. There is at
 * least one. On failure it has appended those before the one that failed. Any number of threads
 * call this at once, and the result depends on nothing but the plan and the epoch key. */
typedef sdbs_code sdbs_evaluator(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                                 int64_t *positions, int64_t count, sdbs_block *out);

/* Replaces the rows of `block` from `first` on, which stand at `positions`, and passes over holes.
 * On failure the block ends with the last good row. */
typedef sdbs_code sdbs_transformer(sdbs_context *context, const sdbs_stage *stage,
                                   uint64_t epoch_key, const int64_t *positions, sdbs_block *block,
                                   int64_t first);

/* For a stage that makes one element of each `size` rows. */
typedef struct sdbs_grouping {
    int64_t (*size)(const sdbs_stage *stage);
    bool (*drops_remainder)(const sdbs_stage *stage);
    /* Appends one element, or a hole if any of the rows is one. The caller clears `rows`. */
    sdbs_code (*combine)(sdbs_context *context, const sdbs_stage *stage, sdbs_row *rows,
                         int64_t count, int64_t position, sdbs_block *out);
} sdbs_grouping;

typedef struct sdbs_op {
    const char *name;
    sdbs_arity arity;
    /* Each stage gets a zeroed struct of `size` bytes, its `own`, with these members filled in. The
     * list ends with {0}. */
    const sdbs_parameter *parameters;
    size_t size;
    sdbs_traits (*traits)(const sdbs_stage *stage);
    /* Corrects what the stage inherited from its inputs, above all its length: see sdbs_stage. It
     * may also prepare tables in `own`, whose memory the stage's keeper then holds. */
    sdbs_code (*measure)(sdbs_stage *stage, sdbs_error *error);
    sdbs_evaluator *eval;
    /* How it runs where it is not indexed. Give exactly one: a cursor runs in order on one thread
     * at a time, and the other two on many threads at once. */
    const struct sdbs_cursor_type *cursor;
    sdbs_transformer *transform;
    const sdbs_grouping *grouping;
    /* Restates a selection of the stage's output as one of its first input, or returns false. */
    bool (*move_shard)(const sdbs_stage *stage, sdbs_shard *shard);
} sdbs_op;

/* The stand-ins. */
extern const sdbs_parameter sdbs_no_parameters[];
sdbs_code sdbs_same_as_input(sdbs_stage *stage, sdbs_error *error);   /* measure */
sdbs_evaluator sdbs_never_indexed;                                    /* eval */
sdbs_evaluator sdbs_eval_by_transform;                                /* eval, given `transform` */
extern const struct sdbs_cursor_type sdbs_never_a_stream;             /* cursor */
bool sdbs_shard_moves_up(const sdbs_stage *stage, sdbs_shard *shard); /* move_shard */
bool sdbs_shard_stays(const sdbs_stage *stage, sdbs_shard *shard);    /* move_shard */

/* Every operation, and then NULL. */
extern const sdbs_op *const sdbs_ops[];
const sdbs_op *sdbs_op_named(const char *name);

/* These fail with the name of the first field that was left out. */
sdbs_code sdbs_op_check(const sdbs_op *op, sdbs_error *error);
sdbs_code sdbs_traits_check(const sdbs_op *op, sdbs_traits traits, sdbs_error *error);

#endif
