/* Reads several of the host's iterators at once, each one step ahead of whoever takes its rows.
 *
 * The threads are its own, since they mostly wait for storage and the pass has one for each CPU. A
 * step that no thread has started is run by whoever needs it. One thread at a time may call these.
 *
 * Lock order: the lock of these threads is never held together with another. */
#ifndef SDBS_RUN_READ_AHEAD_H
#define SDBS_RUN_READ_AHEAD_H

#include "core/run/context.h"

typedef struct sdbs_read_ahead sdbs_read_ahead;
typedef struct sdbs_iteration sdbs_iteration;

/* The context must have a pass, which is kept until the last of the threads has left. */
sdbs_code sdbs_read_ahead_new(sdbs_context *context, const sdbs_stage *stage, int threads,
                              sdbs_read_ahead **out);

/* Starts on `iterator`, which it takes. If `failure` has a code, it takes that instead, as the
 * outcome of the first step. */
sdbs_code sdbs_read_ahead_add(sdbs_read_ahead *self, sdbs_row *iterator, sdbs_error *failure,
                              sdbs_error *error);

/* How many were added and not yet claimed. */
int64_t sdbs_read_ahead_unclaimed(const sdbs_read_ahead *self);
/* The oldest of those, and the origin of its iterator's row. */
sdbs_iteration *sdbs_read_ahead_claim(sdbs_read_ahead *self, uint64_t *origin);

/* Fills the empty block `out` with the rows of the next step. After the last, or one that failed,
 * `iteration` is freed. The failure is blamed on the stage at `position`. */
sdbs_code sdbs_read_ahead_take(sdbs_read_ahead *self, sdbs_iteration *iteration,
                               sdbs_context *context, int64_t position, sdbs_block *out);

/* Takes NULL too. Never waits for a step: the last thread to leave frees what is left. */
void sdbs_read_ahead_close(sdbs_read_ahead *self);

#endif
