/* The type Framer: blocks of a file in, lists of lines or of TFRecords out. */
#include "binding/module.h"

#include <structmember.h>

#include "core/base/limits.h"
#include "core/formats/framer.h"

typedef struct framer_object {
    PyObject_HEAD
    sdbs_framer framer;
    int lines;
    sdbs_error error;
} framer_object;

static PyObject *framer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"lines", NULL};
    int lines;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "p", names, &lines))
        return NULL;
    framer_object *self = (framer_object *)type->tp_alloc(type, 0);
    if (self) {
        self->framer.limit = SDBS_MAX_ROW_BYTES;
        self->lines = lines;
    }
    return (PyObject *)self;
}

static void framer_dealloc(framer_object *self) {
    sdbs_framer_free(&self->framer);
    sdbs_error_clear(&self->error);
    Py_TYPE(self)->tp_free(self);
}

static bool is_ascii(sdbs_bytes text) {
    unsigned char seen = 0;
    for (size_t i = 0; i < text.size; i++)
        seen |= text.data[i];
    return seen < 0x80;
}

static PyObject *ascii_line(sdbs_bytes text) {
    PyObject *line = PyUnicode_New((Py_ssize_t)text.size, 0x7f);
    if (line)
        memcpy(PyUnicode_1BYTE_DATA(line), text.data, text.size);
    return line;
}

static PyObject *object_of(const framer_object *self, sdbs_bytes record, bool ascii_block) {
    const char *data = (const char *)record.data;
    if (!self->lines)
        return PyBytes_FromStringAndSize(data, (Py_ssize_t)record.size);
    if (ascii_block && record.data != self->framer.held)
        return ascii_line(record);
    return PyUnicode_DecodeUTF8(data, (Py_ssize_t)record.size, NULL);
}

/* Keeps the GIL: making the objects is most of the work. */
static PyObject *framer_feed(framer_object *self, PyObject *bytes) {
    if (!PyBytes_Check(bytes))
        return PyErr_Format(PyExc_TypeError, "a block must be bytes");
    PyObject *records = PyList_New(0);
    if (!records || self->error.code)
        return records;
    sdbs_framer *framer = &self->framer;
    sdbs_format *next = self->lines ? sdbs_next_line : sdbs_next_tfrecord;
    sdbs_bytes block = {(const uint8_t *)PyBytes_AS_STRING(bytes), (size_t)Py_SIZE(bytes)}, record;
    bool ascii = self->lines && is_ascii(block);
    sdbs_framer_feed(framer, block);
    while (!self->error.code && next(framer, &record, &self->error) == SDBS_OK) {
        PyObject *object = object_of(self, record, ascii);
        if (!object || PyList_Append(records, object) < 0) {
            framer->count--;
            sdbs_catch(&self->error);
        }
        Py_XDECREF(object);
    }
    return records;
}

static PyObject *framer_check(framer_object *self, PyObject *Py_UNUSED(ignored)) {
    return self->error.code ? sdbs_raise(&self->error) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"feed", SDBS_METHOD(framer_feed), METH_O,
     "feed($self, block, /)\n--\n\n"
     "The records that the block completes, up to any damage. An empty block ends the file."},
    {"check", SDBS_METHOD(framer_check), METH_NOARGS,
     "check($self, /)\n--\n\nRaise what stopped `feed`, after which the framer is of no use."},
    {0},
};

static PyMemberDef members[] = {
    {"count", T_LONGLONG, offsetof(framer_object, framer.count), READONLY, "Records so far."},
    {"offset", T_LONGLONG, offsetof(framer_object, framer.offset), READONLY,
     "Where the next TFRecord starts."},
    {0},
};

static PyTypeObject framer_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "sdbs._core.Framer",
    .tp_doc = "Framer(lines)\n--\n\nCuts a file into lines of UTF-8, or else into TFRecords.",
    .tp_basicsize = sizeof(framer_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = framer_new,
    .tp_dealloc = (destructor)framer_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};

int sdbs_framer_init(PyObject *module) {
    return PyModule_AddType(module, &framer_type);
}
