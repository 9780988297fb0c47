/* The iterator that the function of an `apply` is given. */
#include "binding/sequences/sequences.h"

#include "binding/rows/box.h"
#include "core/ops/apply.h"

typedef struct tap_object {
    PyObject_HEAD
    sdbs_tap *tap;
} tap_object;

static void tap_free(tap_object *self) {
    sdbs_tap_release(self->tap);
    PyObject_Free(self);
}

static PyObject *tap_next(tap_object *self) {
    void *element = NULL;
    sdbs_error error = {0};
    sdbs_code code = sdbs_tap_next(self->tap, &element, &error);
    sdbs_host_enter();
    return code && code != SDBS_END ? sdbs_raise(&error) : element;
}

static PyTypeObject tap_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Elements",
    .tp_basicsize = sizeof(tap_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = (destructor)tap_free,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)tap_next,
};

static sdbs_code wrap(sdbs_tap *tap, void **iterator, sdbs_error *error) {
    tap_object *self = PyObject_New(tap_object, &tap_type);
    if (!self) {
        sdbs_tap_release(tap);
        return sdbs_catch(error);
    }
    self->tap = tap;
    *iterator = self;
    return SDBS_OK;
}

static sdbs_code box(sdbs_row *row, void **handle, sdbs_error *error) {
    return (*handle = sdbs_box(row)) ? SDBS_OK : sdbs_catch(error);
}

int sdbs_add_tap(PyObject *module) {
    static sdbs_tap_host host = {wrap, box};
    PyObject *capsule =
        PyType_Ready(&tap_type) < 0 ? NULL : PyCapsule_New(&host, "sdbs.tap_host", NULL);
    int result = PyModule_AddObjectRef(module, "TAP_HOST", capsule);
    Py_XDECREF(capsule);
    return result;
}
