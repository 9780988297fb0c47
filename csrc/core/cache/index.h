/* Reading and writing a store's index, which has holes if it is large.
 *
 * On a full mount it is a signal to write to a hole through a mapping, and in shared memory even
 * to read one. So a page of a large index is touched only once it is known to have its room. */
#ifndef SDBS_CACHE_INDEX_H
#define SDBS_CACHE_INDEX_H

#include "core/cache/store.h"

/* A smaller index gets all of its room when it is made. */
#define SDBS_LARGEST_WHOLE_INDEX (INT64_C(32) << 20)
/* The slots that get their room together. */
#define SDBS_INDEX_PAGE_SLOTS 512

uint64_t sdbs_index_read_from_file(const sdbs_store *store, int64_t slot);

static inline bool sdbs_index_has_page(const sdbs_store *store, int64_t slot) {
    return !store->pages ||
           atomic_load_explicit(&store->pages[slot / SDBS_INDEX_PAGE_SLOTS], memory_order_acquire);
}

static inline uint64_t sdbs_index_entry(const sdbs_store *store, int64_t slot) {
    if (slot >= store->slots)
        return 0;
    return sdbs_index_has_page(store, slot)
               ? atomic_load_explicit(&store->index[slot], memory_order_acquire)
               : sdbs_index_read_from_file(store, slot);
}

/* Before an entry is written. False if there is no room for its page. */
bool sdbs_index_reserve(sdbs_store *store, int64_t slot);

/* The first slot from `slot` on that is not in a hole, or `store->slots`. */
int64_t sdbs_index_skip_hole(const sdbs_store *store, int64_t slot);

/* Adds the entries of rows to `counts`, by their tier. */
void sdbs_index_count(const sdbs_store *store, int64_t counts[SDBS_TIERS]);

#endif
