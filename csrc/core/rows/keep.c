#include "core/rows/keep.h"

#include "core/base/grow.h"

/* Most keepers hold no more than this, and so allocate once. */
#define FIRST_CAPACITY 4

bool sdbs_keep(sdbs_keeper *keeper, sdbs_release *release, void *thing) {
    if (!sdbs_grow(&keeper->kept, &keeper->capacity, sdbs_max(FIRST_CAPACITY, keeper->count + 1),
                   sizeof *keeper->kept)) {
        release(thing);
        return false;
    }
    keeper->kept[keeper->count++] = (sdbs_kept){release, thing};
    return true;
}

void *sdbs_keep_memory(sdbs_keeper *keeper, int64_t count, int64_t item_bytes) {
    void *memory = reallocarray(NULL, (size_t)sdbs_max(1, count), (size_t)sdbs_max(1, item_bytes));
    return memory && sdbs_keep(keeper, free, memory) ? memory : NULL;
}

void sdbs_keeper_free(sdbs_keeper *keeper) {
    for (int64_t i = 0; i < keeper->count; i++)
        keeper->kept[i].release(keeper->kept[i].thing);
    free(keeper->kept);
    *keeper = (sdbs_keeper){0};
}
