/* What a free thread does next. In order of preference it:
 *
 *  1. moves into a ring whose iterators must stay on one thread;
 *  2. helps with a batch that has a long way to go, so that batches finish one after another;
 *  3. runs a job of the ring that is nearest to the consumer;
 *  4. helps with any other batch.
 *
 * Both functions are called under the pool's lock. */
#ifndef SDBS_RUN_WORK_H
#define SDBS_RUN_WORK_H

#include "core/run/pass.h"

/* Wakes a thread if there is something for it to do. */
void sdbs_offer_work(sdbs_pass *pass);

/* Does one such thing, unlocking meanwhile; or returns false without unlocking. */
bool sdbs_work_once(sdbs_pass *pass);

#endif
