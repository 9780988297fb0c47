#include "core/run/work.h"

#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/run/ring.h"
#include "core/run/spread.h"

/* At most one of these is set. */
typedef struct choice {
    sdbs_ring *ring;
    sdbs_spread *spread;
} choice;

/* `coming` threads have been woken, and will count as working when they get here. */
static choice choose(const sdbs_pass *pass, int coming) {
    bool room = pass->working + coming < pass->width && !pass->cancelled;
    sdbs_ring *open = NULL;
    for (sdbs_ring *ring = pass->rings; ring; ring = ring->later) {
        if (ring->resident && !ring->occupied && !sdbs_ring_finished(ring))
            return (choice){.ring = ring};
        if (room && !open && !ring->resident && !ring->solo && sdbs_ring_can_start(ring))
            open = ring;
    }
    sdbs_spread *spread = room ? sdbs_spread_choose(pass, open != NULL) : NULL;
    return spread ? (choice){.spread = spread} : (choice){.ring = open};
}

void sdbs_offer_work(sdbs_pass *pass) {
    sdbs_pool *pool = pass->pool;
    choice work = choose(pass, pool->threads.woken + pool->threads.starting);
    if (work.ring || work.spread)
        sdbs_pool_wake(pool);
}

/* Serves one ring to its end, and closes its iterators on the thread that made them. */
static void reside(sdbs_ring *ring) {
    sdbs_pool *pool = ring->pass->pool;
    ring->occupied = true;
    ring->users++;
    sdbs_offer_work(ring->pass);
    while (!sdbs_ring_finished(ring)) {
        if (sdbs_ring_can_start(ring)) {
            sdbs_ring_advance(ring, NULL, INT64_MAX);
        } else if (sdbs_pool_owes_wakes(pool)) {
            sdbs_pool_unlock(pool);
            sdbs_pool_lock(pool);
        } else {
            sdbs_sleep(&pool->changed, &pool->threads.lock, SDBS_NEVER);
        }
    }
    sdbs_pool_unlock(pool);
    sdbs_feed_close(&ring->segment.input);
    sdbs_pool_lock(pool);
    pool->threads.limit--;
    sdbs_ring_drop_user(ring);
}

bool sdbs_work_once(sdbs_pass *pass) {
    sdbs_pool *pool = pass->pool;
    choice work = choose(pass, 0);
    if (!work.ring && !work.spread)
        return false;
    pass->visitors++;
    if (work.ring && work.ring->resident) {
        reside(work.ring);
    } else {
        pass->working++;
        if (work.ring)
            sdbs_ring_advance(work.ring, NULL, INT64_MAX);
        else
            sdbs_spread_help(work.spread);
        pass->working--;
    }
    /* Freeing a ring may have entered the host. */
    sdbs_pool_unlock(pool);
    sdbs_host_leave();
    sdbs_pool_lock(pool);
    if (--pass->visitors == 0 && pass->cancelled)
        sdbs_pool_announce(pool);
    return true;
}
