/* What the parts of the binding for indexed files share. */
#ifndef SDBS_BINDING_FILES_H
#define SDBS_BINDING_FILES_H

#include "binding/runtime.h"
#include "core/files/pool.h"
#include "core/formats/index.h"

/* The index inside an Index object, or NULL with an exception. */
sdbs_index *sdbs_index_of(PyObject *object);

/* A capsule that releases the pool when it goes, or at once if it cannot be made. */
PyObject *sdbs_pool_capsule(sdbs_pool *pool);

/* Calls the host's `warn()`. */
sdbs_code sdbs_warn_of_rereading(void *host, sdbs_error *error);

/* Call before making many large `bytes`. */
void sdbs_keep_freed_memory(void);

/* A member's name as `str`. Bytes that are not UTF-8 are escaped. */
PyObject *sdbs_tar_name(sdbs_bytes name);
/* The same in lower case. */
PyObject *sdbs_tar_suffix(sdbs_bytes suffix);

int sdbs_add_index(PyObject *module);
int sdbs_add_scanner(PyObject *module);
int sdbs_add_tar_reader(PyObject *module);
int sdbs_add_records(PyObject *module);
int sdbs_add_table_chunks(PyObject *module);

#endif
