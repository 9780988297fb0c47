#include "binding/cache/store.h"

#include <errno.h>
#include <unistd.h>

#include "binding/module.h"
#include "binding/rows/tabulate.h"
#include "core/base/numbers.h"
#include "core/cache/index.h"

#define VERIFIED_AT_ONCE 256

static PyTypeObject store_type;

sdbs_cache *sdbs_cache_in(PyObject *store) {
    if (!Py_IS_TYPE(store, &store_type))
        return (void *)PyErr_Format(PyExc_TypeError, "expected a CacheStore");
    return &((sdbs_store_object *)store)->cache;
}

static sdbs_code decode(sdbs_stored_rows *rows, const char *record, void **handle,
                        sdbs_error *error) {
    sdbs_store_object *self =
        (sdbs_store_object *)((char *)rows - offsetof(sdbs_store_object, cache.rows));
    sdbs_encoded row;
    *handle = sdbs_record_read(record, rows->store->model, &row) ? sdbs_decode(&self->decoder, &row)
                                                                 : sdbs_not_a_row();
    return *handle ? SDBS_OK : sdbs_catch(error);
}

static sdbs_code outline(sdbs_stored_rows *rows, const char *record, sdbs_layout **layout,
                         sdbs_error *error) {
    void *element;
    if (decode(rows, record, &element, error))
        return error->code;
    sdbs_code code = (*layout = sdbs_layout_of_element(element)) ? SDBS_OK : sdbs_catch(error);
    Py_DECREF(element);
    return code;
}

static PyObject *wrap(sdbs_store *store, sdbs_error *error) {
    static const sdbs_record_functions record_functions = {decode, outline};
    if (error->code)
        return sdbs_raise(error);
    sdbs_host_enter();
    sdbs_store_object *self = (sdbs_store_object *)store_type.tp_alloc(&store_type, 0);
    if (!self) {
        sdbs_store_close(store);
        return NULL;
    }
    self->cache.store = store;
    self->cache.functions = &sdbs_python_cache_functions;
    self->cache.probed = store->slots && !store->building && sdbs_index_entry(store, 0);
    if (!sdbs_stored_rows_init(&self->cache.rows, store, &record_functions))
        PyErr_NoMemory();
    if (PyErr_Occurred() || !(self->admitted = PySet_New(NULL)) ||
        !(self->decoder.classes = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *open_cache(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"folder",    "fingerprint", "label",      "length",       "temporary",
                            "in_memory", "budget",      "spill_root", "spill_budget", NULL};
    sdbs_store_options options = {0};
    long long length, budget, spill_budget;
    int temporary, in_memory;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "yssLppLyL", names, &options.folder,
                                     &options.fingerprint, &options.label, &length, &temporary,
                                     &in_memory, &budget, &options.spill_root, &spill_budget))
        return NULL;
    if (strlen(options.fingerprint) != SDBS_FINGERPRINT_DIGITS || length < SDBS_STREAM)
        return PyErr_Format(PyExc_ValueError, "not a fingerprint and a length");
    options.length = length;
    options.temporary = temporary;
    options.in_memory = in_memory;
    options.budget = budget;
    options.spill_root = in_memory && *options.spill_root ? options.spill_root : NULL;
    options.spill_budget = spill_budget;
    sdbs_store *store = NULL;
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_store_open(&options, &store, &error);
    return wrap(store, &error);
}

static PyObject *inspect_cache(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *folder;
    if (!PyArg_ParseTuple(arguments, "y", &folder))
        return NULL;
    sdbs_store *store = NULL;
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_store_inspect(folder, &store, &error);
    return wrap(store, &error);
}

static void destroy(sdbs_store_object *self) {
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    sdbs_stored_rows_free(&self->cache.rows);
    sdbs_store_close(self->cache.store);
    sdbs_decoder_clear(&self->decoder);
    Py_XDECREF(self->admitted);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *describe(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    const sdbs_header *header = &self->cache.store->header;
    bool sized = header->phase == SDBS_PHASE_INDEXED || header->phase == SDBS_PHASE_BUILT;
    return Py_BuildValue(
        "{sy sN sN sN sy sL sN sN sN sK}", "folder",
        self->cache.store->tiers[SDBS_HOME].folder.path, "sized", PyBool_FromLong(sized),
        "fingerprint", PyUnicode_DecodeLatin1(header->fingerprint, SDBS_FINGERPRINT_DIGITS, NULL),
        "label", PyUnicode_FromFormat("%s", header->label), "spill", header->spill, "length",
        (long long)header->rows, "in_memory", PyBool_FromLong(header->in_memory), "indexed",
        PyBool_FromLong(header->phase == SDBS_PHASE_INDEXED), "building",
        PyBool_FromLong(self->cache.store->building), "identity",
        (unsigned long long)header->identity);
}

static PyObject *count(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_host_leave();
    sdbs_store_counts counts = sdbs_store_count(self->cache.store);
    sdbs_host_enter();
    return Py_BuildValue("LLLN", (long long)counts.rows[SDBS_HOME],
                         (long long)counts.rows[SDBS_SPILL], (long long)counts.bytes,
                         PyBool_FromLong(counts.full));
}

static PyObject *verify(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_store *store = self->cache.store;
    sdbs_error error = {0};
    /* Rows past the end of a cut index are all missing, however many the header says. */
    int64_t end = store->building ? 0 : sdbs_min(store->header.rows, store->slots - 1);
    sdbs_host_leave();
    for (int64_t first = 0; first < end && !error.code; first += VERIFIED_AT_ONCE) {
        if ((first = sdbs_index_skip_hole(store, first + 1) - 1) >= end)
            break;
        int64_t positions[VERIFIED_AT_ONCE], size = sdbs_min(VERIFIED_AT_ONCE, end - first), found;
        const char *records[VERIFIED_AT_ONCE];
        for (int64_t i = 0; i < size; i++)
            positions[i] = first + i;
        if (!sdbs_store_find(store, positions, size, records, &found, &error))
            sdbs_host_interrupted(&error);
    }
    sdbs_host_enter();
    return error.code ? sdbs_raise(&error)
                      : Py_BuildValue("LN", (long long)store->damaged,
                                      PyBool_FromLong(store->news & (unsigned)SDBS_NEWS_DAMAGED));
}

static PyObject *is_current(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(sdbs_store_is_current(self->cache.store));
}

static PyObject *has_other_users(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    const sdbs_file_lock *lock = &self->cache.store->tiers[SDBS_HOME].folder.lock;
    return PyBool_FromLong(sdbs_lock_is_held_elsewhere(lock, SDBS_LOCK_USE));
}

static PyObject *shortage(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_error error = {0};
    sdbs_store_say_full(self->cache.store, &error);
    return PyUnicode_FromFormat("%s", error.message);
}

static PyObject *is_warm(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(sdbs_store_is_warm(self->cache.store));
}

static PyObject *lookups(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    return Py_BuildValue("LL", (long long)self->cache.hits, (long long)self->cache.misses);
}

static PyObject *finish(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    if (!self->cache.store->building)
        return PyErr_Format(PyExc_ValueError, "this cache is not being built here");
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_store_finish(self->cache.store, &error);
    sdbs_host_enter();
    return error.code ? sdbs_raise(&error) : Py_NewRef(Py_None);
}

static PyObject *discard(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_store_discard(self->cache.store);
    Py_RETURN_NONE;
}

static PyObject *unlock(sdbs_store_object *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_store_unlock(self->cache.store);
    Py_RETURN_NONE;
}

static PyTypeObject store_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "sdbs._core.CacheStore",
    .tp_basicsize = sizeof(sdbs_store_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_weaklistoffset = offsetof(sdbs_store_object, weak_references),
    .tp_dealloc = (destructor)destroy,
    .tp_methods =
        (PyMethodDef[]){{"describe", SDBS_METHOD(describe), METH_NOARGS, NULL},
                        {"count", SDBS_METHOD(count), METH_NOARGS, NULL},
                        {"verify", SDBS_METHOD(verify), METH_NOARGS, NULL},
                        {"is_current", SDBS_METHOD(is_current), METH_NOARGS, NULL},
                        {"has_other_users", SDBS_METHOD(has_other_users), METH_NOARGS, NULL},
                        {"shortage", SDBS_METHOD(shortage), METH_NOARGS, NULL},
                        {"is_warm", SDBS_METHOD(is_warm), METH_NOARGS, NULL},
                        {"lookups", SDBS_METHOD(lookups), METH_NOARGS, NULL},
                        {"extend", SDBS_METHOD(sdbs_cache_extend), METH_VARARGS, NULL},
                        {"finish", SDBS_METHOD(finish), METH_NOARGS, NULL},
                        {"discard", SDBS_METHOD(discard), METH_NOARGS, NULL},
                        {"unlock", SDBS_METHOD(unlock), METH_NOARGS, NULL},
                        {0}},
};

static void stop_keeping(PyObject *capsule) {
    sdbs_folder *folder = PyCapsule_GetPointer(capsule, NULL);
    sdbs_folder_leave(folder);
    PyMem_Free(folder);
}

static PyObject *keep_cache(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    sdbs_folder *folder = PyMem_Calloc(1, sizeof *folder);
    if (!folder)
        return PyErr_NoMemory();
    PyObject *keeper = PyCapsule_New(folder, NULL, stop_keeping);
    if (!keeper) {
        PyMem_Free(folder);
        return NULL;
    }
    sdbs_error error = {0};
    sdbs_host_leave();
    if (!sdbs_folder_enter(folder, path, (sdbs_entrance){.role = SDBS_LOCK_KEEP}, &error)) {
        close(folder->file); /* only the lock is needed, and a process may keep many */
        folder->file = -1;
    }
    sdbs_host_enter();
    if (!error.code)
        return keeper;
    Py_DECREF(keeper);
    return sdbs_raise(&error);
}

static PyObject *remove_cache(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *folder;
    int unless_kept;
    if (!PyArg_ParseTuple(arguments, "yp", &folder, &unless_kept))
        return NULL;
    sdbs_host_leave();
    int failure =
        sdbs_folder_remove(folder, unless_kept ? SDBS_RESPECT_KEEPERS : SDBS_RESPECT_USERS);
    sdbs_host_enter();
    if (!failure || failure == EAGAIN)
        return PyBool_FromLong(!failure);
    sdbs_error error = {0};
    sdbs_fail_system(&error, failure, "cannot remove a cache in %s", folder);
    return sdbs_raise(&error);
}

static PyObject *reclaim_caches(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *root;
    if (!PyArg_ParseTuple(arguments, "y", &root))
        return NULL;
    sdbs_host_leave();
    sdbs_folders_reclaim(root);
    sdbs_host_enter();
    Py_RETURN_NONE;
}

int sdbs_cache_store_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"open_cache", SDBS_METHOD(open_cache), METH_VARARGS | METH_KEYWORDS, NULL},
        {"inspect_cache", inspect_cache, METH_VARARGS, NULL},
        {"spell_data", sdbs_spell_data, METH_VARARGS, NULL},
        {"keep_cache", keep_cache, METH_VARARGS, NULL},
        {"remove_cache", remove_cache, METH_VARARGS, NULL},
        {"reclaim_caches", reclaim_caches, METH_VARARGS, NULL},
        {0},
    };
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        {"HALF_OF_FREE_MEMORY", SDBS_HALF_OF_FREE_MEMORY},
        {"MOST_OF_THE_DISK", SDBS_MOST_OF_THE_DISK},
        {"NO_BUDGET", SDBS_NO_BUDGET},
        {"NEWS_SPILLED", SDBS_NEWS_SPILLED},
        {"NEWS_FULL", SDBS_NEWS_FULL},
        {"NEWS_DAMAGED", SDBS_NEWS_DAMAGED},
        {"NEWS_RANDOM", SDBS_NEWS_RANDOM},
        {"NEWS_READ_ONLY", SDBS_NEWS_READ_ONLY},
    };
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return -1;
    }
    return PyModule_AddType(module, &store_type) < 0 ? -1
                                                     : PyModule_AddFunctions(module, functions);
}
