/* The plan of `bucket`: rows grouped by their length, rounded up to a multiple.
 *
 * A bucket has as few batches as its budget allows, and their sizes differ by one at most. Which
 * rows a bucket has never changes, so neither does the number of batches. An epoch's key shuffles
 * the batches, and the rows within each bucket.
 *
 * Saved loader states rely on this order: it must never change. */
#ifndef SDBS_SEQUENCES_BUCKETS_H
#define SDBS_SEQUENCES_BUCKETS_H

#include "core/sequences/words.h"

#define SDBS_MAX_BUCKETS (1 << 24)

typedef struct sdbs_budget {
    int64_t max_tokens, max_rows, multiple;
} sdbs_budget;

/* Which bucket a row of `length` is in: its width in multiples, from 1. `position` is for errors.
 */
sdbs_code sdbs_bucket_of(const sdbs_budget *budget, int64_t length, int64_t position,
                         int64_t *bucket, sdbs_error *error);

/* The most rows in one of its batches. */
static inline int64_t sdbs_bucket_rows(const sdbs_budget *budget, int64_t bucket) {
    return sdbs_min(budget->max_tokens / (bucket * budget->multiple), budget->max_rows);
}

typedef struct sdbs_buckets {
    struct {
        int64_t rows, batches, buckets;
    } size;
    const int64_t *sorted; /* the rows, by bucket */
    const struct sdbs_bucket *buckets;
} sdbs_buckets;

/* Replaces the rows' lengths by their plan. */
sdbs_code sdbs_buckets_plan(sdbs_words *lengths, const sdbs_budget *budget, sdbs_error *error);
/* `words` must outlive `buckets`. */
sdbs_code sdbs_buckets_open(sdbs_buckets *buckets, const int64_t *words, int64_t count,
                            sdbs_error *error);
/* Makes `rows` the rows of the batch at `position` under `key`, and tells their bucket. */
sdbs_code sdbs_buckets_batch(const sdbs_buckets *buckets, uint64_t key, int64_t position,
                             sdbs_words *rows, int64_t *bucket, sdbs_error *error);

#endif
