/* open_table_chunks: a pool of the tables that Python decodes.
 *
 * Its host is a TableHost of sdbs/_files/tables.py. */
#include "binding/files/files.h"
#include "binding/rows/columns.h"
#include "core/files/tables.h"

/* The core would read past the end of a table that has fewer rows than it was promised. */
static sdbs_table *table_of(PyObject *columns, int64_t promised) {
    int64_t rows;
    sdbs_table *table = sdbs_table_of_columns(columns, &rows);
    if (!table || rows == promised)
        return table;
    sdbs_table_release(table);
    PyErr_Format(PyExc_ValueError, "a chunk of %lld rows came with %lld", (long long)promised,
                 (long long)rows);
    return NULL;
}

static sdbs_code load(void *host, int64_t chunk, int64_t rows, sdbs_table **table, void **handle,
                      int64_t *bytes, sdbs_error *error) {
    PyObject *columns, *loaded = PyObject_CallMethod(host, "load", "L", (long long)chunk);
    long long size;
    *handle = loaded;
    if (!loaded || !PyArg_ParseTuple(loaded, "OL", &columns, &size) ||
        !(*table = table_of(columns, rows)))
        return sdbs_catch(error);
    *bytes = size;
    return SDBS_OK;
}

static sdbs_code pick(void *host, void *loaded, const int64_t *rows, int64_t count,
                      sdbs_table **table, sdbs_error *error) {
    PyObject *columns = PyObject_CallMethod(host, "pick", "Oy#", loaded, rows,
                                            (Py_ssize_t)(count * (int64_t)sizeof *rows));
    *table = columns ? table_of(columns, count) : NULL;
    sdbs_code code = *table ? SDBS_OK : sdbs_catch(error);
    Py_XDECREF(columns);
    return code;
}

static PyObject *open_table_chunks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const sdbs_tables_host calls = {load, pick, sdbs_warn_of_rereading};
    PyObject *host, *sizes;
    long long memory, rows, bytes;
    int threads;
    if (!PyArg_ParseTuple(arguments, "OO!Li", &host, &PyTuple_Type, &sizes, &memory, &threads))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(sizes);
    sdbs_chunk *chunks = calloc((size_t)count + 1, sizeof *chunks);
    if (!chunks)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GET_ITEM(sizes, i), "(LL)", &rows, &bytes)) {
            free(chunks);
            return NULL;
        }
        chunks[i] = (sdbs_chunk){.rows = rows, .bytes = bytes, .kept = true};
    }
    sdbs_pool *pool = sdbs_tables_start(chunks, count, memory, threads, &calls, host);
    if (!pool) {
        free(chunks);
        return PyErr_NoMemory();
    }
    Py_INCREF(host);
    return sdbs_pool_capsule(pool);
}

int sdbs_add_table_chunks(PyObject *module) {
    static PyMethodDef functions[] = {
        {"open_table_chunks", open_table_chunks, METH_VARARGS,
         "open_table_chunks(host, sizes, memory, threads, /)\n--\n\n"
         "A pool. `sizes` has each chunk's rows, of which there are some, and its bytes."},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
