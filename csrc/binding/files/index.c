/* The type Index: one file's index, stored or in memory. */
#include "binding/files/files.h"

#include <structmember.h>

typedef struct index_object {
    PyObject_HEAD
    sdbs_index index;
    PyObject *source; /* bytes: the image, or the path */
} index_object;

static PyTypeObject index_type;

sdbs_index *sdbs_index_of(PyObject *object) {
    if (Py_IS_TYPE(object, &index_type))
        return &((index_object *)object)->index;
    PyErr_SetString(PyExc_TypeError, "expected an Index");
    return NULL;
}

static PyObject *index_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"source", NULL};
    PyObject *source;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O", names, &source))
        return NULL;
    index_object *self = (index_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    bool is_image = PyBytes_Check(source);
    if (is_image) {
        self->source = Py_NewRef(source);
    } else if (!PyUnicode_FSConverter(source, (void *)&self->source)) {
        Py_DECREF(self);
        return NULL;
    }
    const char *data = PyBytes_AS_STRING(self->source);
    sdbs_bytes image = {(const uint8_t *)data, (size_t)Py_SIZE(self->source)};
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_code code = is_image ? sdbs_index_view(&self->index, image, &error)
                              : sdbs_index_open(&self->index, data, &error);
    sdbs_host_enter();
    if (!code)
        return (PyObject *)self;
    Py_DECREF(self);
    return sdbs_raise(&error);
}

static void index_dealloc(index_object *self) {
    sdbs_index_free(&self->index);
    Py_XDECREF(self->source);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *index_check(index_object *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_code code = sdbs_index_check(&self->index, &error);
    sdbs_host_enter();
    return code ? sdbs_raise(&error) : Py_NewRef(Py_None);
}

static PyObject *index_identity(index_object *self, void *Py_UNUSED(closure)) {
    return PyBytes_FromStringAndSize((const char *)self->index.summary.identity,
                                     SDBS_IDENTITY_BYTES);
}

static PyMethodDef methods[] = {
    {"check", SDBS_METHOD(index_check), METH_NOARGS,
     "check($self, /)\n--\n\nRead all of it, and raise if it is damaged."},
    {0},
};

static PyMemberDef members[] = {
    {"records", T_LONGLONG, offsetof(index_object, index.summary.records), READONLY, NULL},
    {"omitted", T_LONGLONG, offsetof(index_object, index.summary.omitted), READONLY,
     "Blank JSON lines, or links that lead out of a tar."},
    {0},
};

static PyGetSetDef properties[] = {
    {"identity", (getter)index_identity, NULL, "As given to Scanner.finish.", NULL},
    {0},
};

static PyTypeObject index_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "sdbs._core.Index",
    .tp_doc = "Index(source)\n--\n\nThe index at a path (`str`), or in an image (`bytes`).",
    .tp_basicsize = sizeof(index_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = index_new,
    .tp_dealloc = (destructor)index_dealloc,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};

int sdbs_add_index(PyObject *module) {
    return PyModule_AddType(module, &index_type) ||
                   PyModule_AddIntConstant(module, "INDEX_FORMAT", SDBS_INDEX_FORMAT)
               ? -1
               : 0;
}
