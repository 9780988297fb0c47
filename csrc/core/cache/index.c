#include "core/cache/index.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/base/numbers.h"

#define ENTRY_BYTES ((int64_t)sizeof(uint64_t))
#define COUNTED_AT_ONCE 2048

static void note_page(const sdbs_store *store, int64_t slot) {
    atomic_store_explicit(&store->pages[slot / SDBS_INDEX_PAGE_SLOTS], true, memory_order_release);
}

uint64_t sdbs_index_read_from_file(const sdbs_store *store, int64_t slot) {
    uint64_t entry = 0;
    while (pread(store->index_file, &entry, sizeof entry, slot * ENTRY_BYTES) < 0 && errno == EINTR)
        ;
    if (!entry)
        return 0;
    note_page(store, slot);
    /* Again, since a read of the file may see a part of an entry that is being written. */
    return atomic_load_explicit(&store->index[slot], memory_order_acquire);
}

bool sdbs_index_reserve(sdbs_store *store, int64_t slot) {
    if (sdbs_index_has_page(store, slot))
        return true;
    int64_t first = slot - slot % SDBS_INDEX_PAGE_SLOTS;
    int64_t bytes = sdbs_min(SDBS_INDEX_PAGE_SLOTS, store->slots - first) * ENTRY_BYTES;
    /* Not posix_fallocate, which falls back on writing zeros, over other processes' entries. */
    int failed;
    while ((failed = fallocate(store->index_file, 0, first * ENTRY_BYTES, bytes)) && errno == EINTR)
        ;
    if (!failed)
        note_page(store, slot);
    return !failed;
}

int64_t sdbs_index_skip_hole(const sdbs_store *store, int64_t slot) {
    off_t data = store->pages ? lseek(store->index_file, slot * ENTRY_BYTES, SEEK_DATA) : -1;
    if (data < 0)
        return store->pages && errno == ENXIO ? store->slots : slot;
    return sdbs_min(data / ENTRY_BYTES, store->slots);
}

void sdbs_index_count(const sdbs_store *store, int64_t counts[SDBS_TIERS]) {
    int64_t end = sdbs_min(store->slots, store->header.rows + 1);
    for (int64_t slot = 1; (slot = sdbs_index_skip_hole(store, slot)) < end;) {
        uint64_t entries[COUNTED_AT_ONCE];
        int64_t size = sdbs_min(COUNTED_AT_ONCE, end - slot);
        if (store->pages)
            size = pread(store->index_file, entries, (size_t)(size * ENTRY_BYTES),
                         slot * ENTRY_BYTES) /
                   ENTRY_BYTES;
        if (size <= 0)
            return;
        for (int64_t i = 0; i < size; i++, slot++) {
            uint64_t entry = store->pages
                                 ? entries[i]
                                 : atomic_load_explicit(&store->index[slot], memory_order_relaxed);
            counts[sdbs_entry_tier(entry)] += entry != 0;
        }
    }
}
