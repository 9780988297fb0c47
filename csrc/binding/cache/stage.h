/* What the dataset engine needs of a cache. */
#ifndef SDBS_BINDING_CACHE_STAGE_H
#define SDBS_BINDING_CACHE_STAGE_H

#include "binding/collate.h"
#include "core/rows/block.h"

struct sdbs_cache;

/* For PyArg_Parse: gives the `struct sdbs_cache *` of a CacheStore. */
int sdbs_parse_cache(PyObject *store, void *cache);

/* The element at a place in one of the cache's tables. */
PyObject *sdbs_cache_box(struct sdbs_cache *cache, int64_t place);

/* What sdbs_collate would make of `rows`, which are places in the cache's tables, straight from
 * their records. NotImplemented where it takes sdbs_collate to make the batch, or to refuse it. */
PyObject *sdbs_cache_batch(struct sdbs_cache *cache, const sdbs_row *rows, int64_t count,
                           const sdbs_collation *how);

#endif
