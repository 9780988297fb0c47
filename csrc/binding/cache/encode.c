#include "binding/cache/codec.h"

#include <string.h>

#include "core/base/limits.h"
#include "core/base/numbers.h"

/* Where the three parts of a value go. In a list or a key, some of them are the same. */
typedef struct writing {
    sdbs_encoder *encoder;
    sdbs_rope *form, *sizes, *data;
} writing;

static int write_value(const writing *to, PyObject *value, const sdbs_field *field);

static int write_data(const writing *to, PyObject *owner, const void *bytes, int64_t size) {
    if (size < SDBS_LARGE_VALUE || to->data == to->form) {
        sdbs_rope_add(to->data, bytes, size);
        return 0;
    }
    sdbs_encoder *encoder = to->encoder;
    if (!encoder->lenders && !(encoder->lenders = PyList_New(0)))
        return -1;
    sdbs_rope_align(to->data);
    sdbs_rope_borrow(to->data, bytes, size);
    return PyList_Append(encoder->lenders, owner);
}

static int write_fixed(const writing *to, sdbs_tag tag, const void *bytes, int64_t size) {
    sdbs_rope_add_byte(to->form, tag);
    sdbs_rope_add(to->data, bytes, size);
    return 0;
}

static int write_sized(const writing *to, sdbs_tag tag, PyObject *owner, const char *bytes,
                       int64_t size) {
    sdbs_rope_add_byte(to->form, tag);
    sdbs_rope_add_count(to->sizes, size);
    return write_data(to, owner, bytes, size);
}

/* Steals `bytes`, which may be NULL. */
static int write_bytes(const writing *to, sdbs_tag tag, PyObject *bytes) {
    char *data;
    Py_ssize_t size;
    int status = !bytes || PyBytes_AsStringAndSize(bytes, &data, &size) < 0
                     ? -1
                     : write_sized(to, tag, bytes, data, size);
    Py_XDECREF(bytes);
    return status;
}

static int write_text(const writing *to, sdbs_tag tag, PyObject *text) {
    if (PyUnicode_IS_COMPACT_ASCII(text))
        return write_sized(to, tag, text, PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text));
    /* File names that are not UTF-8 hold lone surrogates. */
    return write_bytes(to, tag, PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass"));
}

static int write_integer(const writing *to, PyObject *value) {
    int overflow;
    int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow)
        return write_fixed(to, SDBS_TAG_INT, &number, sizeof number);
    PyObject *digits = PyNumber_ToBase(value, 16);
    int status = digits ? write_text(to, SDBS_TAG_BIG_INT, digits) : -1;
    Py_XDECREF(digits);
    return status;
}

static int write_foreign(const writing *to, PyObject *value, const sdbs_field *field) {
    static PyObject *spell, *refusal;
    if (to->encoder->dump)
        return write_bytes(to, SDBS_TAG_FOREIGN, PyObject_CallOneArg(to->encoder->dump, value));
    PyObject *spelled = sdbs_import(&spell, "sdbs._cache.spelling", "spell")
                            ? PyObject_CallOneArg(spell, value)
                            : NULL;
    if (spelled != Py_None)
        return write_bytes(to, SDBS_TAG_SPELLED, spelled);
    Py_DECREF(spelled);
    PyObject *why = sdbs_import(&refusal, SDBS_VALUES_MODULE, "refusal")
                        ? PyObject_CallOneArg(refusal, value)
                        : NULL;
    if (why)
        sdbs_field_error(PyExc_TypeError, field, "%U", why);
    Py_XDECREF(why);
    return -1;
}

static void write_name(sdbs_rope *form, int letter, PyObject *bytes) {
    sdbs_rope_add_byte(form, letter);
    sdbs_rope_add_count(form, PyBytes_GET_SIZE(bytes));
    sdbs_rope_add(form, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
}

/* Writes the tag and the dtype and returns 1; or 0, for a dtype that cannot be stored. */
static int write_dtype(const writing *to, sdbs_tag tag, PyArray_Descr *dtype) {
    static PyObject *describe;
    int64_t bytes = PyDataType_ELSIZE(dtype);
    bool number = PyDataType_ISNUMBER(dtype) && sdbs_number_type(dtype->kind, bytes) != NPY_NOTYPE;
    if (PyArray_ISNBO(dtype->byteorder) && (number || PyDataType_ISSTRING(dtype))) {
        sdbs_rope_add_byte(to->form, tag);
        sdbs_rope_add_byte(to->form, dtype->kind);
        sdbs_rope_add_count(number ? to->form : to->sizes, bytes);
        return 1;
    }
    if (!sdbs_import(&describe, SDBS_VALUES_MODULE, "describe_dtype"))
        return -1;
    PyObject *description = PyObject_CallOneArg(describe, (PyObject *)dtype);
    int status = description ? PyBytes_Check(description) != 0 : -1;
    if (status > 0) {
        sdbs_rope_add_byte(to->form, tag);
        write_name(to->form, SDBS_DTYPE_DESCRIBED, description);
    }
    Py_XDECREF(description);
    return status;
}

/* Writes `value` as `object`, an array, which it steals and which may be NULL. */
static int write_array(const writing *to, sdbs_tag tag, PyObject *object, PyObject *value,
                       const sdbs_field *field) {
    if (!object)
        return -1;
    PyArrayObject *array = (PyArrayObject *)object;
    int status = PyArray_Check(object) ? write_dtype(to, tag, PyArray_DESCR(array)) : 0;
    if (status > 0 && !to->encoder->dump && PyArray_NBYTES(array) > SDBS_MAX_ROW_BYTES) {
        /* Refused before a view of so much is made contiguous. */
        sdbs_field_error(PyExc_ValueError, field, "has %zd bytes, past the limit of 1 GiB",
                         PyArray_NBYTES(array));
        status = -1;
    } else if (status > 0) {
        sdbs_rope_add_count(to->form, PyArray_NDIM(array));
        for (int axis = 0; axis < PyArray_NDIM(array); axis++)
            sdbs_rope_add_count(to->sizes, PyArray_DIM(array, axis));
        PyArrayObject *ordered = PyArray_GETCONTIGUOUS(array);
        status = ordered ? write_data(to, (PyObject *)ordered, PyArray_DATA(ordered),
                                      PyArray_NBYTES(ordered))
                         : -1;
        Py_XDECREF(ordered);
    } else if (status == 0) {
        status = write_foreign(to, value, field);
    }
    Py_DECREF(object);
    return status;
}

static int packing_of(PyObject *const *items, Py_ssize_t count) {
    bool floats = count && PyFloat_CheckExact(items[0]);
    uint64_t bits = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!Py_IS_TYPE(items[i], floats ? &PyFloat_Type : &PyLong_Type))
            return SDBS_PACKING_VALUES;
        int overflow = 0;
        int64_t number = floats ? 0 : PyLong_AsLongLongAndOverflow(items[i], &overflow);
        if (overflow)
            return SDBS_PACKING_VALUES;
        bits |= number < 0 ? ~(uint64_t)number : (uint64_t)number;
    }
    if (floats)
        return SDBS_PACKING_FLOATS;
    return bits <= INT8_MAX ? 1 : bits <= INT16_MAX ? 2 : bits <= INT32_MAX ? 4 : 8;
}

static void write_numbers(const writing *to, PyObject *const *items, Py_ssize_t count,
                          int packing) {
    int64_t each = sdbs_min(packing, 8);
    if (count * each >= SDBS_LARGE_VALUE && to->data != to->form)
        sdbs_rope_align(to->data);
    char *bytes = sdbs_rope_extend(to->data, count * each);
    for (Py_ssize_t i = 0; bytes && i < count; i++) {
        if (packing == SDBS_PACKING_FLOATS) {
            double number = PyFloat_AS_DOUBLE(items[i]);
            memcpy(bytes + i * each, &number, sizeof number);
        } else {
            int64_t number = PyLong_AsLongLong(items[i]);
            memcpy(bytes + i * each, &number, (size_t)each);
        }
    }
}

static int write_items(const writing *to, PyObject *tuple, const sdbs_field *field) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        sdbs_field child;
        if (sdbs_field_descend(&child, field, NULL, i) < 0 ||
            write_value(to, PyTuple_GET_ITEM(tuple, i), &child) < 0)
            return -1;
    }
    return 0;
}

static int write_list(const writing *to, PyObject *list, const sdbs_field *field) {
    Py_ssize_t count = PyList_GET_SIZE(list);
    int packing = packing_of(PySequence_Fast_ITEMS(list), count);
    sdbs_rope_add_byte(to->form, SDBS_TAG_LIST);
    sdbs_rope_add_count(to->sizes, count);
    sdbs_rope_add_byte(to->sizes, packing);
    if (packing != SDBS_PACKING_VALUES) {
        write_numbers(to, PySequence_Fast_ITEMS(list), count, packing);
        return 0;
    }
    /* Python may run between two items, and change the list. */
    PyObject *items = PyList_AsTuple(list);
    writing inside = {to->encoder, to->sizes, to->sizes, to->data};
    int status = items ? write_items(&inside, items, field) : -1;
    Py_XDECREF(items);
    return status;
}

/* Borrowed: bytes that stand for a tuple's class, or None if it is not a named tuple's. */
static PyObject *class_name(sdbs_encoder *encoder, PyObject *type) {
    static PyObject *name_class;
    if (!encoder->classes && !(encoder->classes = PyDict_New()))
        return NULL;
    PyObject *name = PyDict_GetItemWithError(encoder->classes, type);
    if (name || PyErr_Occurred() || !sdbs_import(&name_class, SDBS_VALUES_MODULE, "name_class"))
        return name;
    name = PyObject_CallFunctionObjArgs(name_class, type, encoder->dump, NULL);
    int status = name ? PyDict_SetItem(encoder->classes, type, name) : -1;
    Py_XDECREF(name);
    return status < 0 ? NULL : name;
}

static int write_tuple(const writing *to, PyObject *tuple, const sdbs_field *field) {
    PyObject *dump = to->encoder->dump;
    PyObject *name =
        PyTuple_CheckExact(tuple) ? Py_None : class_name(to->encoder, (PyObject *)Py_TYPE(tuple));
    if (!name)
        return -1;
    if (PyBytes_Check(name))
        write_name(to->form, dump ? SDBS_TAG_FOREIGN_NAMED : SDBS_TAG_NAMED, name);
    else if (dump && !PyTuple_CheckExact(tuple))
        return write_foreign(to, tuple, field);
    else
        sdbs_rope_add_byte(to->form, SDBS_TAG_TUPLE);
    sdbs_rope_add_count(to->form, PyTuple_GET_SIZE(tuple));
    return write_items(to, tuple, field);
}

static int write_mapping(const writing *to, PyObject *mapping, const sdbs_field *field) {
    if (to->encoder->dump && !PyDict_CheckExact(mapping))
        return write_foreign(to, mapping, field);
    PyObject *dict = PyDict_CheckExact(mapping)
                         ? PyDict_Copy(mapping)
                         : PyObject_CallOneArg((PyObject *)&PyDict_Type, mapping);
    if (!dict)
        return -1;
    sdbs_rope_add_byte(to->form, SDBS_TAG_MAPPING);
    sdbs_rope_add_count(to->form, PyDict_GET_SIZE(dict));
    writing keys = {to->encoder, to->form, to->form, to->form};
    PyObject *key, *value;
    int status = 0;
    for (Py_ssize_t place = 0; status == 0 && PyDict_Next(dict, &place, &key, &value);) {
        sdbs_field child;
        if (sdbs_field_descend(&child, field, key, 0) < 0 || write_value(&keys, key, &child) < 0 ||
            write_value(to, value, &child) < 0)
            status = -1;
    }
    Py_DECREF(dict);
    return status;
}

static int write_other(const writing *to, PyObject *value, const sdbs_field *field) {
    static PyObject *as_array;
    if (PyArray_CheckAnyScalarExact(value))
        return write_array(to, SDBS_TAG_SCALAR, PyArray_FromScalar(value, NULL), value, field);
    if (!sdbs_import(&as_array, SDBS_VALUES_MODULE, "as_array"))
        return -1;
    sdbs_tag tag = PyArray_Check(value)               ? SDBS_TAG_ARRAY
                   : PyArray_IsScalar(value, Generic) ? SDBS_TAG_SCALAR
                                                      : SDBS_TAG_TENSOR;
    return write_array(to, tag, PyObject_CallOneArg(as_array, value), value, field);
}

static int write_value(const writing *to, PyObject *value, const sdbs_field *field) {
    if (PyArray_CheckExact(value))
        return write_array(to, SDBS_TAG_ARRAY, Py_NewRef(value), value, field);
    if (PyUnicode_CheckExact(value))
        return write_text(to, SDBS_TAG_STR, value);
    if (PyLong_CheckExact(value))
        return write_integer(to, value);
    if (PyFloat_CheckExact(value))
        return write_fixed(to, SDBS_TAG_FLOAT, &(double){PyFloat_AS_DOUBLE(value)}, 8);
    if (PyBytes_CheckExact(value))
        return write_bytes(to, SDBS_TAG_BYTES, Py_NewRef(value));
    if (PyList_CheckExact(value))
        return write_list(to, value, field);
    if (PyBool_Check(value))
        return write_fixed(to, SDBS_TAG_BOOL, &(uint8_t){value == Py_True}, 1);
    if (value == Py_None)
        return write_fixed(to, SDBS_TAG_NONE, NULL, 0);
    if (PyComplex_CheckExact(value))
        return write_fixed(to, SDBS_TAG_COMPLEX, &((PyComplexObject *)value)->cval, 16);
    switch (sdbs_node_of(value)) {
    case SDBS_TUPLE:
        return write_tuple(to, value, field);
    case SDBS_MAPPING:
        return write_mapping(to, value, field);
    default:
        return write_other(to, value, field);
    }
}

int sdbs_encode(sdbs_encoder *encoder, PyObject *element, sdbs_draft *draft) {
    sdbs_draft_clear(draft);
    writing to = {encoder, &draft->form, &draft->sizes, &draft->data};
    if (write_value(&to, element, NULL) < 0)
        return -1;
    if (!draft->form.failed && !draft->sizes.failed && !draft->data.failed)
        return 0;
    PyErr_NoMemory();
    return -1;
}

void sdbs_encoder_clear(sdbs_encoder *encoder) {
    Py_CLEAR(encoder->lenders);
    Py_CLEAR(encoder->classes);
}
