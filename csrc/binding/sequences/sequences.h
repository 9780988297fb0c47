/* The parts of sdbs._core that serve `from_tokens`, `mix`, `pack`, `bucket` and `apply`. */
#ifndef SDBS_BINDING_SEQUENCES_H
#define SDBS_BINDING_SEQUENCES_H

#include "binding/runtime.h"

int sdbs_add_planners(PyObject *module);
int sdbs_add_token_files(PyObject *module);
int sdbs_add_tap(PyObject *module);

/* An array of `count` items over memory that `owner` keeps. Steals `owner`, which may be NULL. */
static inline PyObject *sdbs_array_over(PyObject *owner, void *data, npy_intp count, int type) {
    PyObject *array = owner ? PyArray_New(&PyArray_Type, 1, &count, type, NULL, data, 0,
                                          NPY_ARRAY_CARRAY_RO, NULL)
                            : NULL;
    if (!array)
        Py_XDECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

#endif
