#include "core/cache/pages.h"

#include <sys/mman.h>

#include "core/base/host.h"

/* Linux 6.1 has it, and older headers do not. An older kernel refuses it, which does no harm. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE ((size_t)2 << 20)
#define SMALL_ROW_BYTES 1024
/* Moving pages takes about a second for each GiB, during which a pass does not start. */
#define MOST_MOVED_BYTES (INT64_C(1) << 30)

void *sdbs_map_file(int file, size_t bytes, int protection) {
    char *mapped = mmap(NULL, bytes, protection, MAP_SHARED, file, 0);
    size_t excess = (uintptr_t)mapped % HUGE_PAGE;
    if (mapped == MAP_FAILED || bytes < HUGE_PAGE || !excess)
        return mapped;
    /* Mappings are placed downwards, so the room just below is likely to be free. */
    munmap(mapped, bytes);
    return mmap(mapped - excess, bytes, protection, MAP_SHARED, file, 0);
}

static void collapse(const void *start, int64_t bytes) {
    if (bytes >= (int64_t)HUGE_PAGE)
        madvise((void *)start, (size_t)bytes - (size_t)bytes % HUGE_PAGE, MADV_COLLAPSE);
}

void sdbs_store_use_huge_pages(sdbs_store *store) {
    sdbs_tier *home = &store->tiers[SDBS_HOME];
    if (!store->header.in_memory || store->building || atomic_exchange(&store->on_huge_pages, true))
        return;
    sdbs_host_leave();
    int64_t bytes = sdbs_tier_size(home);
    sdbs_error error = {0};
    if (bytes > MOST_MOVED_BYTES || bytes / SMALL_ROW_BYTES > store->header.rows ||
        sdbs_tier_refresh(home, &error))
        return;
    int64_t mapped = home->mapped;
    collapse(home->bytes, mapped);
    if (store->header.index_tier == SDBS_HOME)
        collapse(store->index, store->slots * (int64_t)sizeof *store->index);
}
