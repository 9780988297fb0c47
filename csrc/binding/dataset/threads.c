#include "binding/dataset/threads.h"

#include <stdatomic.h>

#include "binding/module.h"

typedef struct threads_object {
    PyObject_HEAD
    PyObject *weak_references;
    _Atomic(sdbs_pool *) pool;
} threads_object;

sdbs_pool *sdbs_threads_take(PyObject *threads) {
    return atomic_exchange(&((threads_object *)threads)->pool, NULL);
}

sdbs_code sdbs_threads_put(PyObject *threads, sdbs_pool *pool, sdbs_error *error) {
    sdbs_pool *old = atomic_exchange(&((threads_object *)threads)->pool, pool);
    sdbs_code code = sdbs_pool_free(old, sdbs_exiting() ? 0 : SDBS_BRIEF_GRACE, error);
    sdbs_host_enter();
    return code;
}

static PyObject *threads_stop(PyObject *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_error error = {0};
    return sdbs_threads_put(self, NULL, &error) ? sdbs_raise(&error) : Py_NewRef(Py_None);
}

static void threads_dealloc(threads_object *self) {
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    sdbs_error error = {0};
    if (sdbs_threads_put((PyObject *)self, NULL, &error) && !sdbs_exiting()) {
        sdbs_raise(&error);
        PyErr_WriteUnraisable(NULL);
    }
    sdbs_error_clear(&error);
    PyErr_Restore(type, exception, traceback);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef threads_methods[] = {
    {"stop", threads_stop, METH_NOARGS, NULL},
    {0},
};

PyTypeObject sdbs_threads_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Threads",
    .tp_basicsize = sizeof(threads_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_weaklistoffset = offsetof(threads_object, weak_references),
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)threads_dealloc,
    .tp_methods = threads_methods,
};

int sdbs_add_threads(PyObject *module) {
    return PyModule_AddType(module, &sdbs_threads_type);
}
