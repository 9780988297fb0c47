#include "core/run/context.h"

#include "core/base/host.h"
#include "core/base/wait.h"

#define PAUSE_INTERVAL (20 * SDBS_MILLISECOND)

bool sdbs_context_cancelled(const sdbs_context *context) {
    for (; context; context = context->outer) {
        if (context->cancelled && atomic_load_explicit(context->cancelled, memory_order_relaxed))
            return true;
    }
    return false;
}

sdbs_code sdbs_context_check(sdbs_context *context) {
    if (sdbs_context_cancelled(context))
        return sdbs_fail(context->error, SDBS_CLOSED, "the loader was closed");
    sdbs_context *outermost = context;
    while (outermost->outer)
        outermost = outermost->outer;
    int64_t now = sdbs_now_roughly();
    if (now < outermost->next_pause)
        return SDBS_OK;
    bool due = outermost->next_pause != 0;
    outermost->next_pause = now + PAUSE_INTERVAL;
    if (!due)
        return SDBS_OK;
    sdbs_host_leave();
    return sdbs_host_interrupted(context->error);
}

int64_t sdbs_context_begin(sdbs_context *context, const sdbs_stage *stage) {
    int64_t now = sdbs_now();
    if (context->plan->unmetered ||
        now < atomic_load_explicit(&stage->meter->next_sample, memory_order_relaxed))
        return now;
    sdbs_meter_begin_sample(stage->meter, now, &context->sample);
    return sdbs_now();
}

void sdbs_context_charge(sdbs_context *context, const sdbs_stage *stage, int64_t calls,
                         int64_t start) {
    int64_t elapsed = sdbs_now() - start;
    context->busy += elapsed;
    if (context->plan->unmetered)
        return;
    if (context->sample.running)
        sdbs_meter_end_sample(stage->meter, elapsed, &context->sample);
    atomic_fetch_add_explicit(&stage->meter->calls, calls, memory_order_relaxed);
    atomic_fetch_add_explicit(&stage->meter->nanoseconds, elapsed, memory_order_relaxed);
}
