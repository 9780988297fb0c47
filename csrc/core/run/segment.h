/* What one ring runs: the part of a plan between two cursors.
 *
 * An indexed segment is a stage with all that is upstream. A stream's is a run of transforms, such
 * as maps, with at most one batch before them, over an input that is read serially. */
#ifndef SDBS_RUN_SEGMENT_H
#define SDBS_RUN_SEGMENT_H

#include "core/run/cursor.h"

typedef struct sdbs_segment {
    sdbs_reading reading;
    sdbs_demand *demand;     /* its own copy: jobs may outlive the cursor that opened the ring */
    const sdbs_stage *batch; /* or NULL */
    int64_t batch_size;      /* 1 if there is none */
    sdbs_feed input;
} sdbs_segment;

/* Close the segment even if this fails. */
sdbs_code sdbs_segment_init(sdbs_segment *segment, const sdbs_reading *reading, sdbs_error *error);
void sdbs_segment_close(sdbs_segment *segment);

/* Streams only, and one thread at a time: reads the rows of up to `*count` elements, and sets
 * `*count` to how many it has. */
sdbs_code sdbs_segment_pull(sdbs_segment *segment, sdbs_context *context, int64_t *count,
                            sdbs_block *rows);

/* Any number of threads at once: turns `rows`, which are empty unless pulled, into the `count`
 * elements from `first` on. */
sdbs_code sdbs_segment_run(const sdbs_segment *segment, sdbs_context *context, int64_t first,
                           int64_t count, sdbs_block *rows);

#endif
