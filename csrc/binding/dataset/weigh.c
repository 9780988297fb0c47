/* Roughly the bytes that a Python element holds, by which rings bound their memory. */
#include "binding/dataset/functions.h"

#define WEIGHED_DEPTH 4
#define OBJECT_BYTES 64

/* Tensors and their like tell their size as NumPy does. */
static int64_t weigh_foreign(PyObject *object) {
    if (!PyObject_HasAttrString((PyObject *)Py_TYPE(object), "nbytes"))
        return 0;
    PyObject *size = PyObject_GetAttrString(object, "nbytes");
    int64_t bytes = size ? PyLong_AsLongLong(size) : 0;
    Py_XDECREF(size);
    PyErr_Clear();
    return bytes > 0 ? bytes : 0;
}

static int64_t weigh_at(PyObject *object, int depth) {
    if (PyArray_Check(object))
        return OBJECT_BYTES + PyArray_NBYTES((PyArrayObject *)object);
    if (PyBytes_Check(object))
        return OBJECT_BYTES + PyBytes_GET_SIZE(object);
    if (PyUnicode_Check(object))
        return OBJECT_BYTES + PyUnicode_GET_LENGTH(object);
    int64_t bytes = OBJECT_BYTES;
    if (depth == WEIGHED_DEPTH || PyLong_Check(object) || PyArray_IsScalar(object, Generic))
        return bytes;
    /* Items are held while they are weighed, since `nbytes` may run any code. */
    Py_INCREF(object);
    Py_BEGIN_CRITICAL_SECTION(object);
    PyObject *value;
    if (PyList_Check(object)) {
        Py_ssize_t length = PyList_GET_SIZE(object);
        bytes += length ? length * weigh_at(PyList_GET_ITEM(object, 0), depth + 1) : 0;
    } else if (PyTuple_Check(object)) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); i++)
            bytes += weigh_at(PyTuple_GET_ITEM(object, i), depth + 1);
    } else if (PyDict_Check(object)) {
        for (Py_ssize_t place = 0; PyDict_Next(object, &place, NULL, &value);)
            bytes += weigh_at(value, depth + 1);
    } else {
        bytes += weigh_foreign(object);
    }
    Py_END_CRITICAL_SECTION();
    Py_DECREF(object);
    return bytes;
}

int64_t sdbs_python_weigh(void *handle) {
    return weigh_at(handle, 0);
}
