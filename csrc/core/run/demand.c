#include "core/run/demand.h"

#include <stdlib.h>

bool sdbs_demanded(const sdbs_demand *demand, int64_t position) {
    for (; demand; demand = demand->outer) {
        position += demand->shift;
        if (position < 0)
            return false;
        if (demand->group)
            position /= demand->group;
        sdbs_fate fate = demand->follow ? demand->follow(demand->stage, &position) : SDBS_PASSED_ON;
        if (fate != SDBS_PASSED_ON)
            return fate == SDBS_NEEDED;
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
    for (sdbs_demand *link = *copy; demand; demand = demand->outer, link++) {
        *link = *demand;
        link->outer = demand->outer ? link + 1 : NULL;
    }
    return SDBS_OK;
}
