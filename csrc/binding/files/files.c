/* Pools of chunks as capsules, and the list of the parts in this folder. */
#include "binding/files/files.h"

#include "binding/module.h"

#define POOL "sdbs.pool"

static void release(sdbs_pool *pool) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    sdbs_pool_release(pool);
    sdbs_host_enter();
    PyErr_Restore(type, exception, traceback);
}

static void destroy_capsule(PyObject *capsule) {
    release(PyCapsule_GetPointer(capsule, POOL));
}

PyObject *sdbs_pool_capsule(sdbs_pool *pool) {
    PyObject *capsule = PyCapsule_New(pool, POOL, destroy_capsule);
    if (!capsule)
        release(pool);
    return capsule;
}

/* glibc hands freed memory back to the system once there is more of it than twice the largest block
 * that was ever freed. In a new process that is little, and faulting each sample's pages in again
 * then takes as long as reading it. */
void sdbs_keep_freed_memory(void) {
    void *volatile block = malloc((size_t)16 << 20);
    free(block);
}

sdbs_code sdbs_warn_of_rereading(void *host, sdbs_error *error) {
    PyObject *result = PyObject_CallMethod(host, "warn", NULL);
    Py_XDECREF(result);
    return result ? SDBS_OK : sdbs_catch(error);
}

static PyObject *describe_pool(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const sdbs_pool *pool = PyCapsule_GetPointer(capsule, POOL);
    if (!pool)
        return NULL;
    const sdbs_pool_counts *counts = &pool->counts;
    return Py_BuildValue("{sLsLsLsLsLsLsLsLsL}", "memory", (long long)pool->memory, "rows",
                         (long long)pool->rows, "chunks", (long long)pool->count, "kept_bytes",
                         (long long)pool->kept_bytes, "read_bytes", (long long)counts->read_bytes,
                         "delivered_bytes", (long long)counts->delivered_bytes, "loads",
                         (long long)counts->loads, "requests", (long long)counts->requests,
                         "held_bytes", (long long)counts->held_bytes);
}

int sdbs_add_files(PyObject *module) {
    static PyMethodDef functions[] = {
        {"describe_pool", describe_pool, METH_O,
         "describe_pool(pool, /)\n--\n\nIts size, and what it has read so far."},
        {0},
    };
    return PyModule_AddFunctions(module, functions) || sdbs_add_index(module) ||
                   sdbs_add_scanner(module) || sdbs_add_tar_reader(module) ||
                   sdbs_add_records(module) || sdbs_add_table_chunks(module)
               ? -1
               : 0;
}
