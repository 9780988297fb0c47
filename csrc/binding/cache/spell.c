/* _core.spell_data: the bytes that stand for a large list, tuple or dict in a fingerprint.
 *
 * Plain data is spelled as version 2 of `marshal` spells it, which stored caches rely on. Unlike
 * marshal, this hands its bytes over a buffer at a time, refers back to what it meets twice, and
 * asks Python for a tuple to stand in for any other object. */
#include "binding/cache/store.h"

#include <marshal.h>

#define BUFFER_BYTES (1 << 16)
/* A longer or deeper container gets a stand-in, so that Python can read it once for all holders. */
#define LONGEST_INNER 1024
#define DEEPEST 100

typedef struct speller {
    PyObject *write;
    PyObject *stand_in;
    PyObject *numbers; /* by address, of the objects that may be met again */
    PyObject *held;    /* those objects, so that no other gets their address */
    int64_t met;
    int depth;
    Py_ssize_t used;
    char buffer[BUFFER_BYTES];
} speller;

static int spell(speller *self, PyObject *thing, bool shared);

static int flush(speller *self) {
    PyObject *done = PyObject_CallFunction(self->write, "y#", self->buffer, self->used);
    self->used = 0;
    Py_XDECREF(done);
    return done ? PyErr_CheckSignals() : -1;
}

static inline int put(speller *self, const void *bytes, Py_ssize_t size) {
    while (size > BUFFER_BYTES - self->used) {
        Py_ssize_t room = BUFFER_BYTES - self->used;
        memcpy(self->buffer + self->used, bytes, (size_t)room);
        self->used += room;
        bytes = (const char *)bytes + room;
        size -= room;
        if (flush(self) < 0)
            return -1;
    }
    memcpy(self->buffer + self->used, bytes, (size_t)size);
    self->used += size;
    return 0;
}

static inline int put_tagged(speller *self, char tag, const void *bytes, Py_ssize_t size) {
    return put(self, &tag, 1) < 0 ? -1 : put(self, bytes, size);
}

static inline int put_number(speller *self, char tag, int64_t number) {
    int32_t low = (int32_t)number;
    return put_tagged(self, tag, &low, sizeof low);
}

static int put_string(speller *self, char tag, const void *bytes, Py_ssize_t size) {
    return put_number(self, tag, size) < 0 ? -1 : put(self, bytes, size);
}

static int put_by_marshal(speller *self, PyObject *atom) {
    PyObject *bytes = PyMarshal_WriteObjectToString(atom, 2);
    int status = bytes ? put(self, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes)) : -1;
    Py_XDECREF(bytes);
    return status;
}

/* Gives 1 if it is not an atom. */
static int spell_atom(speller *self, PyObject *thing) {
    if (PyUnicode_CheckExact(thing))
        return PyUnicode_IS_COMPACT_ASCII(thing)
                   ? put_string(self, 'u', PyUnicode_DATA(thing), PyUnicode_GET_LENGTH(thing))
                   : put_by_marshal(self, thing);
    if (PyLong_CheckExact(thing)) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(thing, &overflow);
        return overflow || number < INT32_MIN || number > INT32_MAX ? put_by_marshal(self, thing)
                                                                    : put_number(self, 'i', number);
    }
    if (PyFloat_CheckExact(thing))
        return put_tagged(self, 'g', &(double){PyFloat_AS_DOUBLE(thing)}, sizeof(double));
    if (PyBytes_CheckExact(thing))
        return put_string(self, 's', PyBytes_AS_STRING(thing), PyBytes_GET_SIZE(thing));
    if (thing == Py_None || PyBool_Check(thing))
        return put(self, thing == Py_None ? "N" : thing == Py_True ? "T" : "F", 1);
    return PyComplex_CheckExact(thing) ? put_by_marshal(self, thing) : 1;
}

/* Steals `item`. What only its container and this call hold cannot be met again. */
static int spell_item(speller *self, PyObject *item, bool holder_is_read_again) {
    int status = spell(self, item, holder_is_read_again || Py_REFCNT(item) > 2);
    Py_DECREF(item);
    return status;
}

/* Other threads may change a list or a dict whenever this calls Python. */
static int spell_list(speller *self, PyObject *list) {
    int status = put_number(self, '[', PyList_GET_SIZE(list));
    Py_BEGIN_CRITICAL_SECTION(list);
    for (Py_ssize_t i = 0; !status && i < PyList_GET_SIZE(list); i++)
        status = spell_item(self, Py_NewRef(PyList_GET_ITEM(list, i)), false);
    Py_END_CRITICAL_SECTION();
    return status;
}

static int spell_dict(speller *self, PyObject *dict) {
    int status = put(self, "{", 1);
    PyObject *key, *value;
    Py_BEGIN_CRITICAL_SECTION(dict);
    for (Py_ssize_t place = 0; !status && PyDict_Next(dict, &place, &key, &value);) {
        Py_INCREF(value);
        if ((status = spell_item(self, Py_NewRef(key), false)))
            Py_DECREF(value);
        else
            status = spell_item(self, value, false);
    }
    Py_END_CRITICAL_SECTION();
    return status ? status : put(self, "0", 1);
}

static int spell_container(speller *self, PyObject *container, bool shared) {
    if (!PyTuple_CheckExact(container))
        return PyList_CheckExact(container) ? spell_list(self, container)
                                            : spell_dict(self, container);
    int status = put_number(self, '(', PyTuple_GET_SIZE(container));
    for (Py_ssize_t i = 0; !status && i < PyTuple_GET_SIZE(container); i++)
        status = spell_item(self, Py_NewRef(PyTuple_GET_ITEM(container, i)), shared);
    return status;
}

static int spell_stand_in(speller *self, PyObject *thing) {
    PyObject *parts = PyObject_CallFunctionObjArgs(
        self->stand_in, thing, self->depth > DEEPEST ? Py_True : Py_False, NULL);
    if (parts && !PyTuple_Check(parts))
        Py_SETREF(parts, PyErr_Format(PyExc_TypeError, "a stand-in must be a tuple"));
    int status = parts ? put_number(self, '?', PyTuple_GET_SIZE(parts)) : -1;
    for (Py_ssize_t i = 0; !status && i < PyTuple_GET_SIZE(parts); i++)
        status = spell(self, PyTuple_GET_ITEM(parts, i), false);
    Py_XDECREF(parts);
    return status;
}

/* Gives 1 if `thing` is new, and 0 once it has referred back to it. Every object is counted, so
 * that the numbers do not depend on who else happens to hold one. */
static int refer_back(speller *self, PyObject *thing, bool shared) {
    int64_t own = self->met++;
    if (!shared)
        return 1;
    PyObject *address = PyLong_FromVoidPtr(thing), *number = PyLong_FromLongLong(own);
    PyObject *first = address && number ? PyDict_SetDefault(self->numbers, address, number) : NULL;
    int64_t earlier = first ? PyLong_AsLongLong(first) : -1;
    Py_XDECREF(address);
    Py_XDECREF(number);
    if (earlier == own)
        return PyList_Append(self->held, thing) < 0 ? -1 : 1;
    return first ? put_tagged(self, '@', &earlier, sizeof earlier) : -1;
}

static Py_ssize_t size_if_plain(PyObject *thing) {
    if (PyDict_CheckExact(thing))
        return PyDict_GET_SIZE(thing);
    return PyList_CheckExact(thing) || PyTuple_CheckExact(thing) ? Py_SIZE(thing) : -1;
}

static int spell(speller *self, PyObject *thing, bool shared) {
    int status = spell_atom(self, thing);
    if (status != 1)
        return status;
    Py_ssize_t size = size_if_plain(thing);
    bool inlined = size >= 0 && (!self->depth || size <= LONGEST_INNER) && self->depth <= DEEPEST;
    /* Whether equal tuples are one object is Python's choice, so it must not show. */
    if (!(inlined && PyTuple_CheckExact(thing)) && (status = refer_back(self, thing, shared)) != 1)
        return status;
    self->depth++;
    status = inlined ? spell_container(self, thing, shared && self->depth > 1)
                     : spell_stand_in(self, thing);
    self->depth--;
    return status;
}

PyObject *sdbs_spell_data(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *data, *write, *stand_in;
    if (!PyArg_ParseTuple(arguments, "OOO", &data, &write, &stand_in))
        return NULL;
    speller *self = PyMem_Malloc(sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    memset(self, 0, offsetof(speller, buffer));
    self->write = write;
    self->stand_in = stand_in;
    bool failed = !(self->numbers = PyDict_New()) || !(self->held = PyList_New(0)) ||
                  spell(self, data, true) < 0 || flush(self) < 0;
    Py_XDECREF(self->numbers);
    Py_XDECREF(self->held);
    PyMem_Free(self);
    return failed ? NULL : Py_NewRef(Py_None);
}
