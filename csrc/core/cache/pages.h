/* Huge pages for a cache in memory.
 *
 * Shuffled small rows each miss the processor's table of pages, which costs more than reading them.
 * NumPy's large arrays get huge pages, but shared memory does only if it is asked for them. */
#ifndef SDBS_CACHE_PAGES_H
#define SDBS_CACHE_PAGES_H

#include "core/cache/store.h"

/* As mmap of a whole shared file, but at an address that huge pages can have, where one is free. */
void *sdbs_map_file(int file, size_t bytes, int protection);

/* Moves a complete cache of small rows to huge pages, once, if the system can. May leave the host.
 */
void sdbs_store_use_huge_pages(sdbs_store *store);

#endif
