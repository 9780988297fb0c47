/* The type Scanner: a file in, its index out. One thread at a time may use it. */
#include "binding/files/files.h"

#include <structmember.h>

#include "core/base/wait.h"
#include "core/formats/scan.h"

/* How long `read` goes on before it lets Python report progress, or stop. */
#define READ_TIME (50 * SDBS_MILLISECOND)

typedef struct scanner_object {
    PyObject_HEAD
    sdbs_scan scan;
} scanner_object;

static PyTypeObject scanner_type;

static PyObject *scanner_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"kind", "start", NULL};
    int kind;
    long long start = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "i|L", names, &kind, &start))
        return NULL;
    if (kind < 0 || kind >= SDBS_RECORD_KINDS || start < 0 || (start && kind > SDBS_JSON_LINES))
        return PyErr_Format(PyExc_ValueError, "no scan of kind %d starts at %lld", kind, start);
    scanner_object *self = (scanner_object *)type->tp_alloc(type, 0);
    if (self)
        sdbs_scan_init(&self->scan, (sdbs_record_kind)kind, start);
    return (PyObject *)self;
}

static void scanner_dealloc(scanner_object *self) {
    sdbs_scan_free(&self->scan);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *none_unless(sdbs_code code, sdbs_error *error) {
    sdbs_host_enter();
    return code ? sdbs_raise(error) : Py_NewRef(Py_None);
}

static PyObject *scanner_feed(scanner_object *self, PyObject *arguments) {
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &data, &size))
        return NULL;
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_bytes block = {(const uint8_t *)data, (size_t)size};
    return none_unless(sdbs_scan_feed(&self->scan, block, &error), &error);
}

static PyObject *scanner_skip(scanner_object *self, PyObject *arguments) {
    long long most;
    if (!PyArg_ParseTuple(arguments, "L", &most))
        return NULL;
    return PyLong_FromLongLong(sdbs_scan_skip(&self->scan, most > 0 ? most : 0));
}

static PyObject *scanner_read(scanner_object *self, PyObject *arguments) {
    int descriptor;
    long long stop;
    if (!PyArg_ParseTuple(arguments, "iL", &descriptor, &stop))
        return NULL;
    sdbs_error error = {0};
    sdbs_host_leave();
    return none_unless(
        sdbs_scan_read(&self->scan, descriptor, stop, sdbs_now() + READ_TIME, &error), &error);
}

static PyObject *scanner_join(scanner_object *self, PyObject *later) {
    if (!Py_IS_TYPE(later, &scanner_type) || later == (PyObject *)self)
        return PyErr_Format(PyExc_TypeError, "expected another Scanner");
    sdbs_error error = {0};
    sdbs_host_leave();
    return none_unless(sdbs_scan_join(&self->scan, &((scanner_object *)later)->scan, &error),
                       &error);
}

static void free_body(PyObject *capsule) {
    free(PyCapsule_GetPointer(capsule, NULL));
}

/* An array of bytes that owns `body`, which is freed on failure too. */
static PyObject *adopt_body(uint8_t *body, npy_intp size) {
    PyObject *owner = PyCapsule_New(body, NULL, free_body);
    if (!owner) {
        free(body);
        return NULL;
    }
    PyObject *array = PyArray_SimpleNewFromData(1, &size, NPY_UINT8, body);
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *scanner_finish(scanner_object *self, PyObject *arguments) {
    const char *identity;
    Py_ssize_t size;
    long long stretch;
    if (!PyArg_ParseTuple(arguments, "y#L", &identity, &size, &stretch))
        return NULL;
    if (size != SDBS_IDENTITY_BYTES || stretch < 1)
        return PyErr_Format(PyExc_ValueError, "expected 16 bytes of identity, and a stretch");
    sdbs_index_draft *draft = &self->scan.draft;
    memcpy(draft->summary.identity, identity, SDBS_IDENTITY_BYTES);
    sdbs_error error = {0};
    sdbs_host_leave();
    if (sdbs_scan_finish(&self->scan, stretch, &error))
        return sdbs_raise(&error);
    sdbs_host_enter();
    PyObject *head = PyBytes_FromStringAndSize(NULL, sdbs_index_draft_head_size(draft));
    sdbs_host_leave();
    int64_t body_bytes = 0;
    uint8_t *body =
        head ? sdbs_index_draft_seal(draft, (uint8_t *)PyBytes_AS_STRING(head), &body_bytes) : NULL;
    sdbs_record_kind kind = draft->summary.kind;
    sdbs_scan_free(&self->scan);
    sdbs_scan_init(&self->scan, kind, 0);
    sdbs_host_enter();
    if (body)
        return Py_BuildValue("NN", head, adopt_body(body, body_bytes));
    Py_XDECREF(head);
    return PyErr_NoMemory();
}

static PyObject *scanner_follow(scanner_object *self, PyObject *arguments) {
    long long number;
    if (!PyArg_ParseTuple(arguments, "L", &number))
        return NULL;
    sdbs_tar_member target;
    sdbs_error error = {0};
    if (sdbs_catalog_follow(&self->scan.catalog, number, &target, &error))
        return sdbs_raise(&error);
    if (target.kind != SDBS_TAR_FILE)
        return PyBool_FromLong(target.kind == SDBS_TAR_OTHER);
    sdbs_tar_content content = target.content;
    sdbs_piece whole = {0, content.stored};
    int64_t count = content.piece_count ? content.piece_count : 1;
    PyObject *pieces = PyList_New(count);
    for (int64_t i = 0; pieces && i < count; i++) {
        sdbs_piece piece = content.piece_count ? target.pieces[i] : whole;
        PyObject *pair = Py_BuildValue("LL", (long long)piece.at, (long long)piece.size);
        if (pair)
            PyList_SET_ITEM(pieces, i, pair);
        else
            Py_CLEAR(pieces);
    }
    return Py_BuildValue("LLN", (long long)content.offset, (long long)content.size, pieces);
}

static PyObject *scanner_place(scanner_object *self, void *Py_UNUSED(closure)) {
    char place[64];
    sdbs_scan_place(&self->scan, place, sizeof place);
    return PyUnicode_FromString(place);
}

static PyMethodDef methods[] = {
    {"feed", SDBS_METHOD(scanner_feed), METH_VARARGS, "feed($self, block, /)\n--\n\n"},
    {"skip", SDBS_METHOD(scanner_skip), METH_VARARGS,
     "skip($self, most, /)\n--\n\nPass over bytes that need not be seen, and return how many."},
    {"read", SDBS_METHOD(scanner_read), METH_VARARGS,
     "read($self, descriptor, stop, /)\n--\n\nFeed from a file toward `stop`, for a short while."},
    {"join", SDBS_METHOD(scanner_join), METH_O,
     "join($self, later, /)\n--\n\nAdd the lines of a scan that started where this one is."},
    {"finish", SDBS_METHOD(scanner_finish), METH_VARARGS,
     "finish($self, identity, stretch, /)\n--\n\nThe index's head and its body."},
    {"follow", SDBS_METHOD(scanner_follow), METH_VARARGS,
     "follow($self, number, /)\n--\n\n"
     "The offset, size and pieces of the file that a tar's member links to.\n\n"
     "If it links to no file: whether it links to anything in the archive."},
    {0},
};

static PyMemberDef members[] = {
    {"position", T_LONGLONG, offsetof(scanner_object, scan.position), READONLY,
     "Of the next byte to be fed."},
    {0},
};

static PyGetSetDef properties[] = {
    {"place", (getter)scanner_place, NULL, "Where it is, in words.", NULL},
    {0},
};

static PyTypeObject scanner_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "sdbs._core.Scanner",
    .tp_doc = "Scanner(kind, start=0)\n--\n\nFinds the records of a file.",
    .tp_basicsize = sizeof(scanner_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = scanner_new,
    .tp_dealloc = (destructor)scanner_dealloc,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};

int sdbs_add_scanner(PyObject *module) {
    return PyModule_AddType(module, &scanner_type);
}
