/* The cache stage: finds its hits in a store, and evaluates and stores its misses.
 *
 * A stored row travels as a place in one of two tables. Rows of numbers that have the model's
 * shapes are in `fixed`, whose columns lie in the mapping, so a batch gathers them as it does any
 * arrays. The rest are in `encoded`, which only the host reads. */
#ifndef SDBS_OPS_CACHED_H
#define SDBS_OPS_CACHED_H

#include "core/cache/store.h"
#include "core/run/context.h"

typedef struct sdbs_cache sdbs_cache;

/* Records, one after another. Starts zeroed; the caller frees `bytes`. */
typedef struct sdbs_records {
    char *bytes;
    int64_t size;
    int64_t count;
    bool stale; /* what the fingerprint covers has been edited, so they must not be stored */
} sdbs_records;

/* What the stage asks of the host. All are called inside it. */
typedef struct sdbs_cache_functions {
    /* Before rows are computed. */
    sdbs_code (*begin)(const sdbs_stage *stage, sdbs_error *error);
    /* On failure `out` has the rows before the one that failed. */
    sdbs_code (*encode)(const sdbs_stage *stage, sdbs_row *rows, const int64_t *positions,
                        int64_t count, sdbs_records *out, sdbs_error *error);
    sdbs_code (*decode)(sdbs_cache *cache, const char *record, void **handle, sdbs_error *error);
    /* Given a record with the model's shapes, sets `examined`, and before it `fixed` if it can. */
    sdbs_code (*examine)(sdbs_cache *cache, const char *record, sdbs_error *error);
    /* Passes sdbs_news on to the user. */
    sdbs_code (*tell)(const sdbs_stage *stage, unsigned news, sdbs_error *error);
} sdbs_cache_functions;

struct sdbs_cache {
    sdbs_store *store;
    const sdbs_cache_functions *functions;
    sdbs_table *encoded;
    sdbs_table *fixed;
    uint32_t fixed_bytes; /* of each record in `fixed` */
    atomic_bool examined;
    atomic_bool probed; /* a row has been computed twice, here or by whoever stored the first */
    atomic_int_least64_t hits, misses;
};

/* A place is its record's distance from the cache, since records lie in several mappings. */
static inline int64_t sdbs_cache_place(const sdbs_cache *cache, const char *record) {
    return (int64_t)((uintptr_t)record - (uintptr_t)cache);
}

static inline const char *sdbs_cache_record(const sdbs_cache *cache, int64_t place) {
    return (const char *)((uintptr_t)cache + (uintptr_t)place);
}

/* As sdbs_eval. */
sdbs_code sdbs_eval_cache(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                          const int64_t *positions, int64_t count, sdbs_block *out);

#endif
