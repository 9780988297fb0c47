#include "core/files/fetched.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/base/sorted.h"

static int by_offset(const void *one, const void *other) {
    int64_t a = ((const sdbs_extent *)one)->offset, b = ((const sdbs_extent *)other)->offset;
    return (a > b) - (a < b);
}

int64_t sdbs_merge_extents(sdbs_extent *extents, int64_t count, int64_t gap) {
    qsort(extents, (size_t)count, sizeof *extents, by_offset);
    int64_t last = 0;
    for (int64_t i = 1; i < count; i++) {
        sdbs_extent *merged = &extents[last], next = extents[i];
        if (next.offset - merged->offset - merged->size > gap)
            extents[++last] = next;
        else
            merged->size = sdbs_max(merged->size, next.offset + next.size - merged->offset);
    }
    return count ? last + 1 : 0;
}

sdbs_fetched *sdbs_fetched_new(const sdbs_extent *extents, int64_t count) {
    sdbs_fetched *fetched = malloc(sizeof *fetched + (size_t)count * sizeof *extents);
    if (fetched) {
        *fetched = (sdbs_fetched){.count = count};
        memcpy(fetched->extents, extents, (size_t)count * sizeof *extents);
    }
    return fetched;
}

void sdbs_fetched_free(void *fetched) {
    sdbs_host_release(((sdbs_fetched *)fetched)->handle);
    free(fetched);
}

sdbs_code sdbs_fetched_copy(const sdbs_fetched *fetched, const sdbs_extent *wanted, int64_t count,
                            sdbs_error *error) {
    for (int64_t i = 0; i < count; i++) {
        int64_t after =
            sdbs_rank(fetched->extents, fetched->count, sizeof *wanted, wanted[i].offset + 1);
        const sdbs_extent *held = &fetched->extents[sdbs_max(0, after - 1)];
        if (after == 0 || wanted[i].offset + wanted[i].size > held->offset + held->size)
            return sdbs_fail(error, SDBS_CORRUPT, "an index puts a record outside its chunk");
        memcpy(wanted[i].data, held->data + (wanted[i].offset - held->offset),
               (size_t)wanted[i].size);
    }
    return SDBS_OK;
}
