/* Streams. A cursor reads one stage in order, for one reader at a time. */
#ifndef SDBS_RUN_CURSOR_H
#define SDBS_RUN_CURSOR_H

#include "core/run/context.h"
#include "core/run/demand.h"

/* On what terms a stage is read. */
typedef struct sdbs_reading {
    const sdbs_stage *stage;
    uint64_t epoch_key;
    const sdbs_demand *demand;
    int64_t prefetch; /* the most rows that one ring may hold */
} sdbs_reading;

typedef struct sdbs_cursor sdbs_cursor;

typedef struct sdbs_cursor_type {
    size_t size; /* of a struct that begins with the cursor, and starts zeroed */
    /* Appends up to `want` rows: what is ready, which may be nothing. Returns SDBS_END or a failure
     * together with the last rows, and is not called again. How rows are divided between calls
     * never changes them. */
    sdbs_code (*next)(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out);
    /* Frees the cursor. Never waits. */
    void (*close)(sdbs_cursor *cursor);
} sdbs_cursor_type;

struct sdbs_cursor {
    const sdbs_cursor_type *type;
    sdbs_reading reading;
};

/* An input of a cursor: opened at the first read, closed at its end. Rows wait in `rows` from
 * `head` on, and how the input ended is kept until they are used up. Starts zeroed. */
typedef struct sdbs_feed {
    sdbs_cursor *cursor;
    sdbs_reading reading;
    sdbs_demand link;
    bool narrowed; /* its reader expects holes */
    bool serial;   /* run the stage's own cursor, rather than a ring around it */
    sdbs_block rows;
    int64_t head;
    int64_t position; /* of the row at `head` */
    sdbs_code end;
    sdbs_error error;
} sdbs_feed;

/* Aims a zeroed or closed feed at an input of the stage that `outer` reads, demanding every row. */
void sdbs_feed_aim(sdbs_feed *feed, const sdbs_reading *outer, const sdbs_stage *input);

/* Passes the demand of `outer` on instead, through `link`, whose own `outer` is filled in. */
void sdbs_feed_narrow(sdbs_feed *feed, const sdbs_reading *outer, sdbs_demand link);

/* Reads until at least `least` rows wait or the input ends, asking for `want` in all. Returns how
 * many wait. */
int64_t sdbs_feed_fill(sdbs_feed *feed, sdbs_context *context, int64_t least, int64_t want);

static inline int64_t sdbs_feed_waiting(const sdbs_feed *feed) {
    return feed->rows.count - feed->head;
}

/* Passes over `count` waiting rows and returns them. The feed clears those that are not moved. */
static inline sdbs_row *sdbs_feed_pop(sdbs_feed *feed, int64_t count) {
    feed->head += count;
    feed->position += count;
    return feed->rows.rows + feed->head - count;
}

/* Clears the rows that were passed over, and reuses their room. */
void sdbs_feed_compact(sdbs_feed *feed);

/* Moves `count` waiting rows to `out`. */
sdbs_code sdbs_feed_move(sdbs_feed *feed, sdbs_context *context, int64_t count, sdbs_block *out);

/* SDBS_OK while rows wait or may come; then how the input ended, with its error in the context's.
 */
sdbs_code sdbs_feed_status(sdbs_feed *feed, sdbs_context *context);

/* Leaves the feed zeroed. */
void sdbs_feed_close(sdbs_feed *feed);

/* Many cursors need nothing but one input, or begin with this. */
typedef struct sdbs_fed_cursor {
    sdbs_cursor base;
    sdbs_feed input;
} sdbs_fed_cursor;

void sdbs_fed_cursor_close(sdbs_cursor *cursor);

/* Rows that are only dropped may be read in larger steps than the reader asks for. */
#define SDBS_DISCARD_STEP 4096

/* As a cursor's `next`, for one that yields rows `start` to `stop` - 1 of its only input. */
sdbs_code sdbs_slice_next(sdbs_cursor *cursor, sdbs_context *context, int64_t start, int64_t stop,
                          sdbs_follow *follow, int64_t want, sdbs_block *out);

/* A cursor over parts that follow one another: inputs, or repetitions of one. */
typedef struct sdbs_chain {
    sdbs_fed_cursor fed;
    int64_t part;
    int64_t part_start;
} sdbs_chain;

/* Reads on in the current part, which is `input` under `epoch_key`, and moves to the next at its
 * end. */
sdbs_code sdbs_chain_next(sdbs_chain *chain, sdbs_context *context, const sdbs_stage *input,
                          uint64_t epoch_key, int64_t want, sdbs_block *out);

#endif
