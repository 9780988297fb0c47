#include "core/scheduler/tally.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/grow.h"
#include "core/base/numbers.h"
#include "core/base/sorted.h"

#define KEPT_BITS 5

static bool insert(sdbs_tally *tally, int64_t at, int64_t value) {
    if (!sdbs_grow(&tally->entries, &tally->room, tally->length + 1, sizeof *tally->entries))
        return false;
    sdbs_tally_entry *entry = &tally->entries[at];
    memmove(entry + 1, entry, (tally->length++ - at) * sizeof *entry);
    *entry = (sdbs_tally_entry){.value = value};
    return true;
}

static void add_as(sdbs_tally *tally, int64_t exact, int64_t value) {
    int64_t at = sdbs_rank(tally->entries, tally->length, sizeof *tally->entries, value);
    if ((at < tally->length && tally->entries[at].value == value) || insert(tally, at, value)) {
        tally->entries[at].count++;
        tally->sum += (double)exact;
    }
}

void sdbs_tally_add(sdbs_tally *tally, int64_t value) {
    add_as(tally, value, value);
}

void sdbs_tally_add_duration(sdbs_tally *tally, int64_t nanoseconds) {
    int dropped = 64 - __builtin_clzll((uint64_t)nanoseconds | 1U) - KEPT_BITS;
    int64_t step = dropped > 0 ? (int64_t)(UINT64_C(1) << (unsigned)dropped) : 1;
    add_as(tally, nanoseconds, nanoseconds - nanoseconds % step + step / 2);
}

bool sdbs_tally_copy(sdbs_tally *copy, const sdbs_tally *tally) {
    *copy = (sdbs_tally){0};
    if (!tally->length)
        return true;
    size_t bytes = tally->length * sizeof *tally->entries;
    sdbs_tally_entry *entries = malloc(bytes);
    if (!entries)
        return false;
    memcpy(entries, tally->entries, bytes);
    *copy = (sdbs_tally){entries, tally->length, tally->length, tally->sum};
    return true;
}

void sdbs_tally_free(sdbs_tally *tally) {
    free(tally->entries);
    *tally = (sdbs_tally){0};
}
