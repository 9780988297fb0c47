/* An ordered ring: a cursor whose elements are made by jobs on many threads, and read in order.
 *
 * A job takes its place in the ring before it starts, so the ring is all the flow control there
 * is: it has about twice as many places as the pass has threads, is bounded in bytes, and is
 * always open to the job that is due.
 *
 * A reader that finds its job not yet started runs it. So a job only ever waits for one upstream
 * that is running, which rules out deadlock, and a pass needs no threads at all. The exceptions:
 * the consumer leaves what needs the host to the threads if there are any (but for readers, while
 * it outruns the threads), and a ring over iterators that must stay on one thread has a thread of
 * its own. */
#ifndef SDBS_RUN_RING_H
#define SDBS_RUN_RING_H

#include "core/run/pass.h"

/* `start` and `stop` bound the positions of an indexed stage. */
sdbs_code sdbs_ring_open(sdbs_pass *pass, const sdbs_reading *reading, int64_t start, int64_t stop,
                         sdbs_cursor **out, sdbs_error *error);

/* As sdbs_eval, but lets threads with nothing else to do take a share: the rows of one slow batch
 * are made in parallel. */
sdbs_code sdbs_eval_spread(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           int64_t *positions, int64_t count, sdbs_block *out);

/* The step of a pass's threads: runs a job of any ring, if there is one. */
bool sdbs_rings_work(sdbs_pass *pass);

#endif
