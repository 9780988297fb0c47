/* The type TarReader: blocks of an archive in, lists of samples out. One thread at a time may use
 * it. */
#include "binding/files/files.h"

#include <structmember.h>

#include "core/base/limits.h"
#include "core/base/numbers.h"
#include "core/formats/seen.h"

/* A member gets this much at first and grows as its bytes arrive, since its header may lie. */
#define FIRST_ROOM (INT64_C(16) << 20)

typedef struct reader_object {
    PyObject_HEAD
    sdbs_tar tar;
    sdbs_seen keys;
    sdbs_error error;
    int64_t members;
    PyObject *follow;
    PyObject *key; /* of the sample so far */
    PyObject *sample;
    int64_t sample_bytes;
    PyObject *suffix; /* of the member so far */
    PyObject *content;
    int64_t content_size;
    int64_t filled;
    PyObject *returned_key;
} reader_object;

static PyObject *key_name;

PyObject *sdbs_tar_name(sdbs_bytes name) {
    return PyUnicode_DecodeUTF8((const char *)name.data, (Py_ssize_t)name.size, "surrogateescape");
}

PyObject *sdbs_tar_suffix(sdbs_bytes suffix) {
    PyObject *name = sdbs_tar_name(suffix);
    bool is_lower = true;
    for (size_t i = 0; i < suffix.size; i++)
        is_lower &= suffix.data[i] < 0x80 && sdbs_ascii_lower(suffix.data[i]) == suffix.data[i];
    if (name && !is_lower)
        Py_SETREF(name, PyObject_CallMethod(name, "lower", NULL));
    return name;
}

static PyObject *reader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"follow", NULL};
    PyObject *follow;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O", names, &follow))
        return NULL;
    sdbs_keep_freed_memory();
    reader_object *self = (reader_object *)type->tp_alloc(type, 0);
    if (self) {
        self->tar.input.limit = SDBS_MAX_ROW_BYTES;
        self->follow = Py_NewRef(follow);
    }
    return (PyObject *)self;
}

static void reader_dealloc(reader_object *self) {
    sdbs_tar_free(&self->tar);
    sdbs_seen_free(&self->keys);
    sdbs_error_clear(&self->error);
    Py_XDECREF(self->follow);
    Py_XDECREF(self->key);
    Py_XDECREF(self->sample);
    Py_XDECREF(self->suffix);
    Py_XDECREF(self->content);
    Py_XDECREF(self->returned_key);
    Py_TYPE(self)->tp_free(self);
}

/* These return false with an exception set. */

static bool write_content(reader_object *self, int64_t at, sdbs_bytes data) {
    int64_t end = at + (int64_t)data.size, room = Py_SIZE(self->content);
    if (end > room &&
        _PyBytes_Resize(&self->content, sdbs_min(self->content_size, sdbs_max(end, 4 * room))) < 0)
        return false;
    char *to = PyBytes_AS_STRING(self->content);
    memset(to + self->filled, 0, (size_t)(at - self->filled));
    if (data.size)
        memcpy(to + at, data.data, data.size);
    self->filled = end;
    return true;
}

static bool end_member(reader_object *self) {
    if (!self->content)
        return true;
    bool done = write_content(self, self->content_size, (sdbs_bytes){0}) &&
                PyDict_SetItem(self->sample, self->suffix, self->content) == 0;
    Py_CLEAR(self->content);
    return done;
}

static bool end_sample(reader_object *self, PyObject *samples) {
    bool done = !self->sample || PyList_Append(samples, self->sample) == 0;
    Py_CLEAR(self->sample);
    self->sample_bytes = 0;
    return done;
}

static bool enter_sample(reader_object *self, sdbs_bytes key_bytes, PyObject *samples) {
    PyObject *key = sdbs_tar_name(key_bytes);
    if (!key)
        return false;
    if (self->sample && PyUnicode_Compare(key, self->key) == 0) {
        Py_DECREF(key);
        return true;
    }
    Py_XSETREF(self->key, key);
    bool again = false;
    if (!sdbs_seen_add(&self->keys, key_bytes, &again))
        return PyErr_NoMemory();
    if (again && !self->returned_key)
        self->returned_key = Py_NewRef(key);
    return end_sample(self, samples) && (self->sample = PyDict_New()) &&
           PyDict_SetItem(self->sample, key_name, key) == 0;
}

static bool damaged(PyObject *message) {
    static PyObject *type;
    if (message && sdbs_import(&type, "sdbs._errors", "CorruptDataError"))
        PyErr_SetObject(type, message);
    Py_XDECREF(message);
    return false;
}

static bool admit_member(reader_object *self, sdbs_bytes suffix, int64_t size) {
    Py_XSETREF(self->suffix, sdbs_tar_suffix(suffix));
    if (!self->suffix)
        return false;
    if (PyDict_Contains(self->sample, self->suffix)) {
        PyObject *name = sdbs_tar_name(self->tar.member.name);
        if (name)
            damaged(PyUnicode_FromFormat("%R repeats a suffix of sample %R", name, self->key));
        Py_XDECREF(name);
        return false;
    }
    if ((self->sample_bytes += size) > SDBS_MAX_ROW_BYTES)
        return damaged(PyUnicode_FromFormat("sample %R has %lld bytes, over the limit of %ld",
                                            self->key, (long long)self->sample_bytes,
                                            SDBS_MAX_ROW_BYTES));
    return true;
}

static bool add_link(reader_object *self, sdbs_bytes key, sdbs_bytes suffix, PyObject *samples) {
    PyObject *content = PyObject_CallFunction(self->follow, "LN", (long long)self->members - 1,
                                              sdbs_tar_name(self->tar.member.name));
    bool done = content && (!PyBytes_Check(content) ||
                            (enter_sample(self, key, samples) &&
                             admit_member(self, suffix, Py_SIZE(content)) &&
                             PyDict_SetItem(self->sample, self->suffix, content) == 0));
    Py_XDECREF(content);
    return done;
}

/* A sample is known to be whole only at the next one's header, or at a good end. */
static bool begin_member(reader_object *self, PyObject *samples) {
    const sdbs_tar_member *member = &self->tar.member;
    sdbs_bytes key, suffix;
    self->members++;
    if (!end_member(self))
        return false;
    if (member->kind == SDBS_TAR_OTHER || !sdbs_tar_split_name(member->name, &key, &suffix))
        return true;
    if (member->kind != SDBS_TAR_FILE)
        return add_link(self, key, suffix, samples);
    if (!enter_sample(self, key, samples) || !admit_member(self, suffix, member->content.size))
        return false;
    self->content_size = member->content.size;
    self->filled = 0;
    self->content = PyBytes_FromStringAndSize(NULL, sdbs_min(self->content_size, FIRST_ROOM));
    return self->content;
}

static PyObject *reader_feed(reader_object *self, PyObject *bytes) {
    if (!PyBytes_Check(bytes))
        return PyErr_Format(PyExc_TypeError, "a block must be bytes");
    PyObject *samples = PyList_New(0);
    if (!samples || self->error.code)
        return samples;
    sdbs_bytes block = {(const uint8_t *)PyBytes_AS_STRING(bytes), (size_t)Py_SIZE(bytes)};
    sdbs_framer_feed(&self->tar.input, block);
    sdbs_tar_event event;
    bool good = true;
    while (good && sdbs_tar_next(&self->tar, &event, &self->error) == SDBS_OK) {
        good = event.is_member ? begin_member(self, samples)
                               : !self->content || write_content(self, event.at, event.data);
    }
    if (good && !self->error.code && block.size == 0)
        good = end_member(self) && end_sample(self, samples);
    if (!good)
        sdbs_catch(&self->error);
    return samples;
}

static PyObject *reader_check(reader_object *self, PyObject *Py_UNUSED(ignored)) {
    return self->error.code ? sdbs_raise(&self->error) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"feed", SDBS_METHOD(reader_feed), METH_O,
     "feed($self, block, /)\n--\n\n"
     "The samples that the block completes, up to any damage. An empty block ends the archive."},
    {"check", SDBS_METHOD(reader_check), METH_NOARGS,
     "check($self, /)\n--\n\nRaise what stopped `feed`, after which the reader is of no use."},
    {0},
};

static PyMemberDef members[] = {
    {"offset", T_LONGLONG, offsetof(reader_object, tar.start), READONLY,
     "Where the member that is being read starts."},
    {"returned_key", T_OBJECT, offsetof(reader_object, returned_key), READONLY,
     "The first key that came back after another, or None."},
    {0},
};

static PyTypeObject reader_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "sdbs._core.TarReader",
    .tp_doc = "TarReader(follow)\n--\n\nCuts a tar archive into samples.\n\n"
              "`follow(number, name)` gives the bytes that a member links to, or None to skip it.",
    .tp_basicsize = sizeof(reader_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = reader_new,
    .tp_dealloc = (destructor)reader_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};

int sdbs_add_tar_reader(PyObject *module) {
    key_name = PyUnicode_InternFromString("__key__");
    return key_name ? PyModule_AddType(module, &reader_type) : -1;
}
