/* Stretches of a file that the host has fetched and holds in memory. */
#ifndef SDBS_FILES_FETCHED_H
#define SDBS_FILES_FETCHED_H

#include "core/files/local.h"

/* Fetching this much that nobody wants costs less than another request. */
#define SDBS_WIDEST_FETCHED_GAP (INT64_C(32) << 10)

typedef struct sdbs_fetched {
    void *handle; /* the host's, which keeps the data */
    int64_t count;
    sdbs_extent extents[]; /* in order, and apart */
} sdbs_fetched;

/* Sorts extents, and joins those that are at most `gap` apart. Returns how many are left. */
int64_t sdbs_merge_extents(sdbs_extent *extents, int64_t count, int64_t gap);

/* Without a handle or data as yet. NULL if there is no memory. */
sdbs_fetched *sdbs_fetched_new(const sdbs_extent *extents, int64_t count);
/* May enter the host. */
void sdbs_fetched_free(void *fetched);

sdbs_code sdbs_fetched_copy(const sdbs_fetched *fetched, const sdbs_extent *wanted, int64_t count,
                            sdbs_error *error);

#endif
