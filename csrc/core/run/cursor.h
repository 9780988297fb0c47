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

extern const sdbs_cursor_type sdbs_slice_cursor, sdbs_shard_cursor, sdbs_filter_cursor,
    sdbs_shuffle_cursor, sdbs_chain_cursor, sdbs_zip_cursor, sdbs_expand_cursor, sdbs_remote_cursor;

/* An input of a cursor: opened at the first read, closed at its end. Rows wait in `rows` from
 * `head` on, and how the input ended is kept until they are used up. Starts zeroed. */
typedef struct sdbs_feed {
    sdbs_cursor *cursor;
    sdbs_reading reading;
    sdbs_demand link;
    bool serial; /* run the stage's own cursor, rather than a ring around it */
    sdbs_block rows;
    int64_t head;
    int64_t position; /* of the row at `head` */
    sdbs_code end;
    sdbs_error error;
} sdbs_feed;

/* Aims a zeroed or closed feed at an input of the stage that `outer` reads, demanding every row. */
void sdbs_feed_aim(sdbs_feed *feed, const sdbs_reading *outer, const sdbs_stage *input);

/* Passes the demand of `outer` on instead, by way of `through` and `shift`: see sdbs_demand. */
void sdbs_feed_narrow(sdbs_feed *feed, const sdbs_reading *outer, const sdbs_stage *through,
                      int64_t shift);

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

#endif
