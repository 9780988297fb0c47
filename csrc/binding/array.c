#include "binding/array.h"

#include "core/base/numbers.h"
#include "core/rows/copy.h"

static void free_buffer(PyObject *capsule) {
    sdbs_buffer_free(PyCapsule_GetPointer(capsule, NULL));
}

PyObject *sdbs_array_adopt(void *buffer, PyArray_Descr *dtype, int axes, const npy_intp *shape) {
    PyObject *owner = PyCapsule_New(buffer, NULL, free_buffer);
    if (!owner) {
        sdbs_buffer_free(buffer);
        return NULL;
    }
    Py_INCREF(dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, axes, shape, NULL, buffer,
                                           NPY_ARRAY_CARRAY, NULL);
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

void *sdbs_array_buffer(PyObject *array) {
    PyObject *base = PyArray_CheckExact(array) ? PyArray_BASE((PyArrayObject *)array) : NULL;
    if (!base || !PyCapsule_CheckExact(base) || PyCapsule_GetDestructor(base) != free_buffer)
        return NULL;
    return PyCapsule_GetPointer(base, NULL);
}

PyObject *sdbs_array_new(sdbs_buffers *pool, PyArray_Descr *dtype, int axes,
                         const npy_intp *shape) {
    int64_t bytes = PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < axes; axis++)
        bytes = sdbs_multiply_capped(bytes, shape[axis]);
    void *buffer = sdbs_buffer_allocate(pool, (size_t)bytes);
    if (!buffer)
        return PyErr_Format(PyExc_MemoryError, "no memory for an array of %lld bytes",
                            (long long)bytes);
    return sdbs_array_adopt(buffer, dtype, axes, shape);
}

PyObject *sdbs_array_copy(PyArrayObject *array) {
    if (!sdbs_is_plain(PyArray_DESCR(array)))
        return PyArray_NewCopy(array, NPY_CORDER);
    int axes = PyArray_NDIM(array);
    PyArrayObject *copy =
        (PyArrayObject *)sdbs_array_new(NULL, PyArray_DESCR(array), axes, PyArray_DIMS(array));
    if (copy) {
        sdbs_view view = {PyArray_BYTES(array), PyArray_DIMS(array), PyArray_STRIDES(array)};
        int64_t item_bytes = PyArray_ITEMSIZE(array);
        if (PyArray_NBYTES(array) > SDBS_BRIEF_COPY)
            sdbs_host_leave();
        sdbs_stack(PyArray_BYTES(copy), view.shape, &view, 1, axes, item_bytes, NULL);
        sdbs_host_enter();
    }
    return (PyObject *)copy;
}
