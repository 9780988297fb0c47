/* sdbs._core.CacheStore: an open store, for as long as anything refers to it.
 *
 * store.c has its life, fill.c turns elements into its records, and rows.c turns those into
 * elements and batches. A `filling` is an object of sdbs/_cache/filling.py. */
#ifndef SDBS_BINDING_CACHE_STORE_H
#define SDBS_BINDING_CACHE_STORE_H

#include "binding/cache/codec.h"
#include "binding/dataset/plan.h"
#include "core/ops/cached.h"

typedef struct sdbs_store_object {
    PyObject_HEAD
    PyObject *weak_references;
    sdbs_cache cache;
    sdbs_array_table encoded, *fixed;
    sdbs_decoder decoder;
    PyObject *admitted; /* a set: the forms besides the model's that fit the schema */
} sdbs_store_object;

static inline sdbs_store_object *sdbs_store_object_of(sdbs_cache *cache) {
    return (sdbs_store_object *)((char *)cache - offsetof(sdbs_store_object, cache));
}

/* The sdbs_cache_functions. */
sdbs_code sdbs_cache_begin(const sdbs_stage *stage, sdbs_error *error);
sdbs_code sdbs_cache_encode(const sdbs_stage *stage, sdbs_row *rows, const int64_t *positions,
                            int64_t count, sdbs_records *out, sdbs_error *error);
sdbs_code sdbs_cache_tell(const sdbs_stage *stage, unsigned news, sdbs_error *error);
sdbs_code sdbs_cache_decode(sdbs_cache *cache, const char *record, void **handle,
                            sdbs_error *error);
sdbs_code sdbs_cache_examine(sdbs_cache *cache, const char *record, sdbs_error *error);

/* CacheStore.extend(pass, filling): adds a stream's next rows. False at its end. */
PyObject *sdbs_cache_extend(sdbs_store_object *self, PyObject *arguments);

#endif
