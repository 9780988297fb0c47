#include "core/files/group.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/numbers.h"

#define NONE INT64_C(-1)
#define PLACED INT64_C(-2)

int64_t *sdbs_group(const int64_t *keys, int64_t count) {
    size_t slots = 2;
    while (slots < 2 * (size_t)count)
        slots *= 2;
    int64_t *order = reallocarray(NULL, 2 * (size_t)count + slots, sizeof *order);
    if (!order)
        return NULL;
    /* A hash table of each key's latest number, and from each number a link to the next. */
    int64_t *next = order + count, *latest = next + count;
    memset(next, 0xff, ((size_t)count + slots) * sizeof *next);
    for (int64_t i = 0; i < count; i++) {
        size_t slot = sdbs_below((uint64_t)keys[i] * 0x9e3779b97f4a7c15U, slots);
        while (latest[slot] != NONE && keys[latest[slot]] != keys[i])
            slot = (slot + 1) & (slots - 1);
        if (latest[slot] != NONE)
            next[latest[slot]] = i;
        latest[slot] = i;
    }
    for (int64_t first = 0, placed = 0; first < count; first++) {
        for (int64_t i = first, after; i != NONE && next[i] != PLACED; i = after) {
            order[placed++] = i;
            after = next[i];
            next[i] = PLACED;
        }
    }
    return order;
}
