#include "core/run/demand.h"

#include <stdlib.h>

bool sdbs_demanded(const sdbs_demand *demand, int64_t position) {
    for (; demand; demand = demand->outer) {
        const sdbs_stage *stage = demand->stage;
        position += demand->shift;
        if (position < 0)
            return false;
        if (!stage)
            continue;
        if (stage->op == SDBS_OP_TAKE && position >= stage->count)
            return false;
        if (stage->op == SDBS_OP_BATCH)
            position /= stage->count;
        if (stage->op == SDBS_OP_SHARD) {
            if (sdbs_shard_may_pad_with(&stage->shard, position))
                return true;
            int64_t round = sdbs_shard_round_of(&stage->shard, position);
            if (round < 0)
                return false;
            position = round * stage->shard.unit + position % stage->shard.unit;
        }
    }
    return true;
}

sdbs_code sdbs_demand_copy(const sdbs_demand *demand, sdbs_demand **copy, sdbs_error *error) {
    size_t length = 0;
    for (const sdbs_demand *link = demand; link; link = link->outer)
        length++;
    *copy = NULL;
    if (length && !(*copy = calloc(length, sizeof **copy)))
        return sdbs_fail_memory(error);
    for (sdbs_demand *link = *copy; demand; demand = demand->outer, link++)
        *link = (sdbs_demand){demand->outer ? link + 1 : NULL, demand->stage, demand->shift};
    return SDBS_OK;
}
