/* Rows on their way to another process: sdbs._core.EncodedRows and decode_rows. */
#include "binding/cache/codec.h"
#include "binding/module.h"
#include "core/rows/copy.h"

typedef struct encoded_rows {
    PyObject_HEAD
    sdbs_rope message;
    sdbs_encoder encoder;
} encoded_rows;

static int encode_all(encoded_rows *self, PyObject *elements, PyObject *origins) {
    Py_ssize_t count = PyTuple_GET_SIZE(elements);
    if (PyTuple_GET_SIZE(origins) != count) {
        PyErr_SetString(PyExc_ValueError, "each element needs one origin");
        return -1;
    }
    sdbs_draft drafts[2] = {0};
    sdbs_rope_add_count(&self->message, count);
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t origin = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(origins, i));
        if (PyErr_Occurred() ||
            sdbs_encode(&self->encoder, PyTuple_GET_ITEM(elements, i), &drafts[i % 2]) < 0)
            break;
        sdbs_message_write(&self->message, &drafts[i % 2], origin, i ? &drafts[1 - i % 2] : NULL);
    }
    sdbs_draft_free(&drafts[0]);
    sdbs_draft_free(&drafts[1]);
    if (self->message.failed && !PyErr_Occurred())
        PyErr_NoMemory();
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"elements", "origins", "dump", NULL};
    PyObject *elements, *origins, *dump = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|O", names, &elements, &origins,
                                     &dump))
        return NULL;
    elements = PySequence_Tuple(elements);
    origins = elements ? PySequence_Tuple(origins) : NULL;
    encoded_rows *self = origins ? (encoded_rows *)type->tp_alloc(type, 0) : NULL;
    if (self) {
        self->encoder.dump = dump == Py_None ? NULL : dump;
        if (encode_all(self, elements, origins) < 0)
            Py_CLEAR(self);
    }
    Py_XDECREF(elements);
    Py_XDECREF(origins);
    return (PyObject *)self;
}

static void destroy(encoded_rows *self) {
    sdbs_rope_free(&self->message);
    sdbs_encoder_clear(&self->encoder);
    Py_TYPE(self)->tp_free(self);
}

static void copy_message(const encoded_rows *self, char *to) {
    if (self->message.size > SDBS_BRIEF_COPY)
        sdbs_host_leave();
    sdbs_rope_copy(&self->message, to);
    sdbs_host_enter();
}

static PyObject *write_into(encoded_rows *self, PyObject *buffer) {
    Py_buffer view;
    if (PyObject_GetBuffer(buffer, &view, PyBUF_WRITABLE) < 0)
        return NULL;
    bool fits = view.len >= self->message.size;
    if (fits)
        copy_message(self, view.buf);
    else
        PyErr_Format(PyExc_ValueError, "the rows take %lld bytes, and the buffer has %zd",
                     (long long)self->message.size, view.len);
    PyBuffer_Release(&view);
    return fits ? Py_NewRef(Py_None) : NULL;
}

static PyObject *to_bytes(encoded_rows *self, PyObject *Py_UNUSED(ignored)) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, self->message.size);
    if (bytes)
        copy_message(self, PyBytes_AS_STRING(bytes));
    return bytes;
}

static PyObject *get_nbytes(encoded_rows *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(self->message.size);
}

static PyTypeObject encoded_rows_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "sdbs._core.EncodedRows",
    .tp_doc = "Elements and their origins, measured and ready to be written.",
    .tp_basicsize = sizeof(encoded_rows),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = (PyMethodDef[]){{"write_into", SDBS_METHOD(write_into), METH_O, NULL},
                                  {"tobytes", SDBS_METHOD(to_bytes), METH_NOARGS, NULL},
                                  {0}},
    .tp_getset = (PyGetSetDef[]){{"nbytes", (getter)get_nbytes, NULL, NULL, NULL}, {0}},
};

static PyObject *decode_all(sdbs_decoder *decoder, sdbs_span message) {
    int64_t count = sdbs_span_count(&message);
    if (message.failed || count > message.size)
        return sdbs_not_a_row();
    PyObject *elements = PyList_New(count), *origins = PyList_New(count);
    sdbs_encoded row = {0};
    for (int64_t i = 0; elements && origins && i < count; i++) {
        sdbs_message_read(&message, &row);
        PyObject *element = message.failed ? sdbs_not_a_row() : sdbs_decode(decoder, &row);
        PyObject *origin = element ? PyLong_FromUnsignedLongLong(row.origin) : NULL;
        PyList_SET_ITEM(elements, i, element);
        PyList_SET_ITEM(origins, i, origin);
        if (!origin)
            Py_CLEAR(origins);
    }
    return Py_BuildValue("NN", elements, origins);
}

static PyObject *decode_rows(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"buffer", "load", "in_place", "buffers", NULL};
    PyObject *buffer, *load = Py_None;
    sdbs_buffers *buffers = NULL;
    int in_place = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O$pO&", names, &buffer, &load,
                                     &in_place, sdbs_parse_buffers, &buffers))
        return NULL;
    PyObject *view = PyMemoryView_GetContiguous(buffer, PyBUF_READ, 'C');
    if (!view)
        return NULL;
    const Py_buffer *bytes = PyMemoryView_GET_BUFFER(view);
    sdbs_decoder decoder = {.load = load == Py_None ? NULL : load,
                            .lender = in_place ? view : NULL,
                            .buffers = buffers};
    PyObject *rows = decode_all(&decoder, (sdbs_span){.bytes = bytes->buf, .size = bytes->len});
    sdbs_decoder_clear(&decoder);
    Py_DECREF(view);
    return rows;
}

int sdbs_message_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"decode_rows", SDBS_METHOD(decode_rows), METH_VARARGS | METH_KEYWORDS, NULL},
        {0},
    };
    return PyModule_AddType(module, &encoded_rows_type) < 0
               ? -1
               : PyModule_AddFunctions(module, functions);
}
