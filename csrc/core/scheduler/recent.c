#include "core/scheduler/recent.h"

#include <string.h>

#include "core/base/wait.h"

#define SPAN_BATCHES 50
#define SPAN_TIME (30 * SDBS_SECOND)

double *sdbs_recent_at(sdbs_recent *recent, int64_t now) {
    int64_t age = now - recent->newer_began;
    if (age >= 2 * SPAN_TIME) {
        *recent = (sdbs_recent){.newer_began = now};
    } else if (age >= SPAN_TIME || recent->newer[SDBS_RECENT_BATCHES] >= SPAN_BATCHES) {
        memcpy(recent->older, recent->newer, sizeof recent->older);
        memset(recent->newer, 0, sizeof recent->newer);
        recent->newer_began = now;
    }
    return recent->newer;
}

double sdbs_recent_sum(const sdbs_recent *recent, sdbs_figure figure) {
    return recent->older[figure] + recent->newer[figure];
}
