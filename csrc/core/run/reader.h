/* The cursor that reads a ring.
 *
 * A reader that finds its job not yet started runs it. So a job only ever waits for one upstream
 * that is running, which rules out deadlock, and a pass needs no threads at all. The exceptions:
 * the consumer leaves costly work to the threads if there are any (but for readers of files, while
 * it outruns the threads), and a ring over iterators that must stay on one thread has a thread of
 * its own. */
#ifndef SDBS_RUN_READER_H
#define SDBS_RUN_READER_H

#include "core/run/pass.h"

/* `start` and `stop` bound the positions of an indexed stage. */
sdbs_code sdbs_reader_open(sdbs_pass *pass, const sdbs_reading *reading, int64_t start,
                           int64_t stop, sdbs_cursor **out, sdbs_error *error);

#endif
