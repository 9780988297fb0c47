/* _core.Buffers: the memory that a loader's passes hand on to each other.
 *
 * Buffers(allocate) takes it from allocate(bytes), which returns an object with a `data_ptr()`,
 * such as a pinned tensor. */
#include "binding/array.h"
#include "binding/module.h"

typedef struct buffers_object {
    PyObject_HEAD
    sdbs_buffers *pool;
} buffers_object;

/* The core takes any failure for a lack of memory, so the cause of another is printed. */
static void *allocate(void *source, size_t bytes, void **block) {
    PyObject *made = PyObject_CallFunction(source, "n", (Py_ssize_t)bytes);
    PyObject *number = made ? PyObject_CallMethod(made, "data_ptr", NULL) : NULL;
    void *address = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    if (address && (uintptr_t)address % SDBS_ALIGNMENT == 0) {
        *block = made;
        return address;
    }
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "an allocator's memory must be aligned to 64 bytes");
    if (PyErr_ExceptionMatches(PyExc_MemoryError))
        PyErr_Clear();
    else
        PyErr_WriteUnraisable(source);
    Py_XDECREF(made);
    return NULL;
}

static PyObject *buffers_new(PyTypeObject *type, PyObject *arguments,
                             PyObject *Py_UNUSED(keywords)) {
    PyObject *source = NULL;
    buffers_object *self =
        PyArg_ParseTuple(arguments, "|O", &source) ? PyObject_New(buffers_object, type) : NULL;
    if (self && !(self->pool = sdbs_buffers_create())) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    if (self && source)
        sdbs_buffers_use(self->pool, (sdbs_allocator){allocate, Py_NewRef(source)});
    return (PyObject *)self;
}

static void buffers_dealloc(buffers_object *self) {
    sdbs_buffers_release(self->pool);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject buffers_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Buffers",
    .tp_basicsize = sizeof(buffers_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = buffers_new,
    .tp_dealloc = (destructor)buffers_dealloc,
};

int sdbs_parse_buffers(PyObject *value, void *pool) {
    buffers_object *buffers;
    if (!PyArg_Parse(value, "O!", &buffers_type, &buffers))
        return 0;
    *(sdbs_buffers **)pool = buffers->pool;
    return 1;
}

static PyObject *hand_over(PyObject *Py_UNUSED(module), PyObject *array) {
    void *buffer = sdbs_array_buffer(array);
    PyObject *block = buffer ? sdbs_buffer_hand_over(buffer) : NULL;
    return Py_NewRef(block ? block : Py_None);
}

int sdbs_add_buffers(PyObject *module) {
    static PyMethodDef functions[] = {{"hand_over", hand_over, METH_O, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) < 0 ? -1
                                                        : PyModule_AddType(module, &buffers_type);
}
