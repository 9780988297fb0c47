/* What stages ask of the host. All of it is called inside the host. */
#ifndef SDBS_PLAN_FUNCTIONS_H
#define SDBS_PLAN_FUNCTIONS_H

#include "core/plan/op.h"
#include "core/rows/gather.h"

/* Calls `function` for one row, and changes the row in place. `position` is for messages. */
typedef sdbs_code sdbs_row_call(const sdbs_stage *stage, void *function, sdbs_row *row,
                                int64_t position, uint64_t key, sdbs_error *error);

/* Appends what an iterator gives at one step, or returns SDBS_END. `position` counts the rows that
 * the stage has yielded. A chunk that is read ahead has none yet, and its failure is not blamed. */
#define SDBS_NO_POSITION (-1)
typedef sdbs_code sdbs_read_call(const sdbs_stage *stage, void *iterator, int64_t position,
                                 sdbs_block *out, sdbs_error *error);

/* How rows become a batch. Both objects may be NULL. */
typedef struct sdbs_collator {
    void *collate; /* the user's function of a list */
    void *pad;
    int64_t length, padded_length; /* as in sdbs_gatherer; set in a copy, for one batch */
    /* Private: the pad values that have been converted to some column's type. */
    _Atomic(struct sdbs_known_pad *) known_pads;
} sdbs_collator;

/* What another process must know to yield what a remote stage's input would. */
typedef struct sdbs_remote_epoch {
    int64_t epoch;
    uint64_t epoch_key;
    int64_t start;
    int64_t length; /* of the input, if that is counted */
    int64_t random_before;
} sdbs_remote_epoch;

typedef struct sdbs_functions {
    sdbs_row_call *look_up;    /* fills a hole with function[position] */
    sdbs_row_call *map;        /* replaces the row by function(element) */
    sdbs_row_call *random_map; /* the same, also passing a generator that `key` seeds */
    sdbs_row_call *test;       /* leaves a hole unless function(element) is true */
    /* Replaces the row by an iterator over function(element), or over function() for a source. */
    sdbs_row_call *open;
    /* Fills the first `*filled` of these holes, perhaps none, from function(positions). */
    sdbs_code (*look_up_many)(void *function, sdbs_row *rows, const int64_t *positions,
                              int64_t count, int64_t *filled, sdbs_error *error);
    sdbs_read_call *read_one;    /* the iterator yields elements */
    sdbs_read_call *read_chunk;  /* it yields lists of them */
    sdbs_read_call *read_remote; /* it yields lists of them, with their origins */
    sdbs_code (*connect)(void *function, const sdbs_remote_epoch *epoch, void **iterator,
                         sdbs_error *error);

    /* These two make one object of `rows`, which the caller then clears. */
    sdbs_code (*collate)(const sdbs_stage *stage, const sdbs_collator *collator, sdbs_row *rows,
                         int64_t count, int64_t position, sdbs_buffers *buffers, void **batch,
                         sdbs_error *error);
    sdbs_code (*make_tuple)(sdbs_row *rows, int64_t count, void **tuple, sdbs_error *error);
    /* As in sdbs_gatherer. For column -1, `given` says whether `pad` fits the structure. */
    sdbs_code (*pad)(void *pad, sdbs_layout *layout, int column, bool again, sdbs_pad_item *item,
                     sdbs_error *error);
    sdbs_code (*stack_objects)(const sdbs_row *rows, int64_t count, int column,
                               sdbs_buffers *buffers, void **batch, sdbs_error *error);

    /* Moves any row to a table of its own. Numbers, arrays, lists of integers or floats, text,
     * bytes and None get typed columns, and other leaves stay objects. */
    sdbs_code (*tabulate)(sdbs_row *row, sdbs_error *error);
    /* Gives `*answer` the row of function(value, note), tabulated. The value is `part` of `row`. */
    sdbs_code (*ask)(void *function, const sdbs_row *row, int part, const char *note,
                     sdbs_row *answer, sdbs_error *error);
    /* Adds to `error` that it came from this stage and position. `row` may be NULL. */
    sdbs_code (*blame)(const sdbs_stage *stage, int64_t position, sdbs_row *row, sdbs_error *error);
    /* Replaces `error` by function(exception, made, tried), or clears it if that is nothing. */
    sdbs_code (*judge)(void *function, int64_t made, int64_t tried, sdbs_error *error);

    /* Roughly the bytes that an object holds. */
    int64_t (*weigh)(void *handle);
} sdbs_functions;

#endif
