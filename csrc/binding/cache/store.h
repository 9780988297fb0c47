/* sdbs._core.CacheStore: an open store, for as long as anything refers to it.
 *
 * store.c has its life, and fill.c turns elements into its records. A `filling` is an object of
 * sdbs/_cache/filling.py. */
#ifndef SDBS_BINDING_CACHE_STORE_H
#define SDBS_BINDING_CACHE_STORE_H

#include "binding/cache/codec.h"
#include "binding/dataset/plan.h"
#include "core/ops/cache.h"

typedef struct sdbs_store_object {
    PyObject_HEAD
    PyObject *weak_references;
    sdbs_cache cache;
    sdbs_decoder decoder;
    PyObject *admitted; /* a set: the forms besides the model's that fit the schema */
} sdbs_store_object;

static inline sdbs_store_object *sdbs_store_object_of(sdbs_cache *cache) {
    return (sdbs_store_object *)((char *)cache - offsetof(sdbs_store_object, cache));
}

/* The cache in a CacheStore; NULL with TypeError for other objects. */
sdbs_cache *sdbs_cache_in(PyObject *store);

extern const sdbs_cache_functions sdbs_python_cache_functions;

/* CacheStore.extend(pass, filling): adds a stream's next rows. False at its end. */
PyObject *sdbs_cache_extend(sdbs_store_object *self, PyObject *arguments);

/* _core.spell_data, in spell.c. */
PyObject *sdbs_spell_data(PyObject *module, PyObject *arguments);

#endif
