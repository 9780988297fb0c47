#include "binding/cache/codec.h"

#include <stdatomic.h>
#include <string.h>

#include "core/base/crc32c.h"
#include "core/base/limits.h"
#include "core/base/numbers.h"
#include "core/rows/copy.h"

/* Where the three parts of a value come from. In a list or a key, some of them are the same. */
typedef struct reading {
    sdbs_decoder *decoder;
    sdbs_span *form, *sizes, *data;
} reading;

static PyObject *read_value(const reading *from, int depth);

PyObject *sdbs_not_a_row(void) {
    sdbs_error error = {0};
    PyErr_Clear();
    sdbs_fail(&error, SDBS_CORRUPT, "these bytes are not a row that this version of sdbs wrote");
    return sdbs_raise(&error);
}

/* Python refuses bytes that make no text, number, dtype, shape or key with one of these. */
static PyObject *blame_bytes(PyObject *result) {
    if (result ||
        !(PyErr_ExceptionMatches(PyExc_ValueError) || PyErr_ExceptionMatches(PyExc_TypeError)))
        return result;
    return sdbs_not_a_row();
}

int sdbs_number_type(int kind, int64_t bytes) {
    static const int types[][5] = {
        {NPY_BOOL, NPY_NOTYPE, NPY_NOTYPE, NPY_NOTYPE, NPY_NOTYPE},
        {NPY_INT8, NPY_INT16, NPY_INT32, NPY_INT64, NPY_NOTYPE},
        {NPY_UINT8, NPY_UINT16, NPY_UINT32, NPY_UINT64, NPY_NOTYPE},
        {NPY_NOTYPE, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64, NPY_NOTYPE},
        {NPY_NOTYPE, NPY_NOTYPE, NPY_NOTYPE, NPY_COMPLEX64, NPY_COMPLEX128},
    };
    if (bytes < 1 || bytes > 16 || __builtin_popcountll(bytes) != 1)
        return NPY_NOTYPE;
    for (int i = 0; i < 5; i++) {
        if (kind == "biufc"[i])
            return types[i][__builtin_ctzll(bytes)];
    }
    return NPY_NOTYPE;
}

/* The next value's bytes. NULL, having raised, if they or anything before them was not there. */
static const char *read_data(const reading *from, int64_t size) {
    bool key = from->data == from->form;
    if (size >= SDBS_LARGE_VALUE && !key)
        sdbs_span_align(from->data);
    const char *bytes = sdbs_span_take(from->data, size);
    if (!bytes || from->form->failed || from->sizes->failed)
        return (const char *)sdbs_not_a_row();
    return bytes;
}

static PyObject *read_fixed(const reading *from, sdbs_tag tag) {
    union {
        uint8_t truth;
        int64_t integer;
        Py_complex complex_number;
    } value;
    int64_t size = tag == SDBS_TAG_BOOL ? 1 : tag == SDBS_TAG_COMPLEX ? 16 : 8;
    const char *bytes = read_data(from, size);
    if (!bytes)
        return NULL;
    memcpy(&value, bytes, (size_t)size);
    switch (tag) {
    case SDBS_TAG_BOOL:
        return PyBool_FromLong(value.truth);
    case SDBS_TAG_INT:
        return PyLong_FromLongLong(value.integer);
    case SDBS_TAG_FLOAT:
        return PyFloat_FromDouble(value.complex_number.real);
    default:
        return PyComplex_FromCComplex(value.complex_number);
    }
}

static PyObject *text_of(const char *bytes, int64_t size) {
    return blame_bytes(PyUnicode_DecodeUTF8(bytes, size, "surrogatepass"));
}

/* Rows repeat their keys, so these are kept with their hashes: for good, which needs no lock. */
static PyObject *key_of(const char *bytes, int64_t size) {
    static _Atomic(PyObject *) keys[4096];
    size_t place = sdbs_crc32c(0, bytes, (size_t)size) % 4096;
    PyObject *kept = keys[place];
    if (kept && PyUnicode_GET_LENGTH(kept) == size &&
        memcmp(PyUnicode_DATA(kept), bytes, (size_t)size) == 0)
        return Py_NewRef(kept);
    PyObject *key = text_of(bytes, size);
    if (key && !kept && size < 256 && PyUnicode_IS_ASCII(key) &&
        !atomic_compare_exchange_strong(&keys[place], &kept, Py_NewRef(key)))
        Py_DECREF(key);
    return key;
}

static PyObject *read_sized(const reading *from, sdbs_tag tag) {
    static PyObject *read_spelled;
    int64_t size = sdbs_span_count(from->sizes);
    const char *bytes = read_data(from, size);
    if (!bytes)
        return NULL;
    switch (tag) {
    case SDBS_TAG_STR:
        return from->data == from->form ? key_of(bytes, size) : text_of(bytes, size);
    case SDBS_TAG_BYTES:
        return PyBytes_FromStringAndSize(bytes, size);
    case SDBS_TAG_BIG_INT:
        return blame_bytes(PyObject_CallFunction((PyObject *)&PyLong_Type, "y#i", bytes, size, 16));
    case SDBS_TAG_SPELLED:
        return sdbs_import(&read_spelled, "sdbs._cache.spelling", "read_spelled")
                   ? blame_bytes(PyObject_CallFunction(read_spelled, "y#", bytes, size))
                   : NULL;
    default:
        return from->decoder->load ? PyObject_CallFunction(from->decoder->load, "y#", bytes, size)
                                   : sdbs_not_a_row();
    }
}

static PyObject *read_name(sdbs_span *form) {
    int64_t size = sdbs_span_count(form);
    const char *bytes = sdbs_span_take(form, size);
    return bytes ? PyBytes_FromStringAndSize(bytes, size) : sdbs_not_a_row();
}

static PyObject *read_dtype(const reading *from) {
    static PyObject *parse;
    int kind = sdbs_span_byte(from->form);
    if (kind == SDBS_DTYPE_DESCRIBED)
        return sdbs_import(&parse, SDBS_VALUES_MODULE, "parse_dtype")
                   ? blame_bytes(PyObject_CallFunction(parse, "N", read_name(from->form)))
                   : NULL;
    if (kind != 'S' && kind != 'U') {
        int type = sdbs_number_type(kind, sdbs_span_count(from->form));
        return type == NPY_NOTYPE ? sdbs_not_a_row() : (PyObject *)PyArray_DescrFromType(type);
    }
    long long width = sdbs_span_count(from->sizes) / (kind == 'U' ? 4 : 1);
    if (width > INT32_MAX / 4)
        return sdbs_not_a_row();
    return blame_bytes(PyObject_CallFunction((PyObject *)&PyArrayDescr_Type, "N",
                                             PyUnicode_FromFormat("%c%lld", kind, width)));
}

static PyObject *array_over(PyObject *lender, const char *bytes, PyArray_Descr *dtype, int axes,
                            const npy_intp *shape) {
    Py_INCREF(dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, axes, shape, NULL, (char *)bytes,
                                           NPY_ARRAY_CARRAY, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(lender)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *read_array_of(const reading *from, PyArray_Descr *dtype, bool scalar) {
    npy_intp shape[SDBS_MAX_AXES];
    int64_t axes = sdbs_span_count(from->form), size = PyDataType_ELSIZE(dtype);
    if (axes > (scalar ? 0 : SDBS_MAX_AXES))
        return sdbs_not_a_row();
    for (int axis = 0; axis < axes; axis++) {
        shape[axis] = sdbs_span_count(from->sizes);
        size = sdbs_multiply_capped(size, shape[axis]);
    }
    const char *bytes = read_data(from, size);
    if (!bytes)
        return NULL;
    if (scalar && PyDataType_ISNUMBER(dtype) && size <= 32) {
        _Alignas(32) char aligned[32];
        return PyArray_Scalar(memcpy(aligned, bytes, (size_t)size), dtype, NULL);
    }
    PyObject *lender = from->decoder->lender;
    if (lender && size >= SDBS_LARGE_VALUE && !PyMemoryView_GET_BUFFER(lender)->readonly &&
        (uintptr_t)bytes % SDBS_ALIGNMENT == 0 && !scalar)
        return blame_bytes(array_over(lender, bytes, dtype, (int)axes, shape));
    PyArrayObject *array = (PyArrayObject *)blame_bytes(
        sdbs_array_new(from->decoder->buffers, dtype, (int)axes, shape));
    if (!array)
        return NULL;
    if (size > SDBS_BRIEF_COPY)
        sdbs_host_leave();
    memcpy(PyArray_DATA(array), bytes, (size_t)size);
    sdbs_host_enter();
    PyObject *value = scalar ? PyArray_Return(array) : (PyObject *)array;
    /* That is how NumPy refuses a string with a character beyond Unicode. */
    return !value && PyErr_ExceptionMatches(PyExc_SystemError) ? sdbs_not_a_row()
                                                               : blame_bytes(value);
}

static PyObject *read_array(const reading *from, sdbs_tag tag) {
    static PyObject *as_tensor;
    PyObject *dtype = read_dtype(from);
    PyObject *array =
        dtype ? read_array_of(from, (PyArray_Descr *)dtype, tag == SDBS_TAG_SCALAR) : NULL;
    Py_XDECREF(dtype);
    if (array && tag == SDBS_TAG_TENSOR)
        Py_SETREF(array, sdbs_import(&as_tensor, SDBS_VALUES_MODULE, "as_tensor")
                             ? blame_bytes(PyObject_CallOneArg(as_tensor, array))
                             : NULL);
    return array;
}

static PyObject *unpack(const char *bytes, int packing) {
    union {
        int16_t i16;
        int32_t i32;
        int64_t i64;
        double f64;
    } number;
    switch (packing) {
    case 1:
        return PyLong_FromLong((int8_t)*bytes);
    case 2:
        memcpy(&number, bytes, 2);
        return PyLong_FromLong(number.i16);
    case 4:
        memcpy(&number, bytes, 4);
        return PyLong_FromLong(number.i32);
    default:
        memcpy(&number, bytes, 8);
        return packing == 8 ? PyLong_FromLongLong(number.i64) : PyFloat_FromDouble(number.f64);
    }
}

static PyObject *read_numbers(const reading *from, int64_t count, int packing) {
    int64_t each = sdbs_min(packing, 8);
    if (packing != SDBS_PACKING_FLOATS && sdbs_number_type('i', packing) == NPY_NOTYPE)
        return sdbs_not_a_row();
    const char *bytes = read_data(from, sdbs_multiply_capped(count, each));
    PyObject *list = bytes ? PyList_New(count) : NULL;
    for (int64_t i = 0; list && i < count; i++) {
        PyObject *number = unpack(bytes + i * each, packing);
        if (number)
            PyList_SET_ITEM(list, i, number);
        else
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *read_items(const reading *from, int64_t count, PyObject *make(Py_ssize_t),
                            int depth) {
    /* Each item has a tag, so a wild count is known before it is allocated. */
    if (count > from->form->size - from->form->read)
        return sdbs_not_a_row();
    PyObject *items = make(count);
    for (int64_t i = 0; items && i < count; i++) {
        PyObject *item = read_value(from, depth + 1);
        if (item)
            PySequence_Fast_ITEMS(items)[i] = item;
        else
            Py_CLEAR(items);
    }
    return items;
}

static PyObject *read_list(const reading *from, int depth) {
    int64_t count = sdbs_span_count(from->sizes);
    int packing = sdbs_span_byte(from->sizes);
    reading inside = {from->decoder, from->sizes, from->sizes, from->data};
    return packing == SDBS_PACKING_VALUES ? read_items(&inside, count, PyList_New, depth)
                                          : read_numbers(from, count, packing);
}

/* Borrowed. */
static PyObject *read_class(const reading *from, sdbs_tag tag) {
    static PyObject *find_class;
    sdbs_decoder *decoder = from->decoder;
    if (tag == SDBS_TAG_FOREIGN_NAMED && !decoder->load)
        return sdbs_not_a_row();
    if (!sdbs_import(&find_class, SDBS_VALUES_MODULE, "find_class") ||
        (!decoder->classes && !(decoder->classes = PyDict_New())))
        return NULL;
    PyObject *name = read_name(from->form);
    PyObject *type = name ? PyDict_GetItemWithError(decoder->classes, name) : NULL;
    if (!type && !PyErr_Occurred()) {
        PyObject *found = tag == SDBS_TAG_NAMED ? blame_bytes(PyObject_CallOneArg(find_class, name))
                                                : PyObject_CallOneArg(decoder->load, name);
        type = found ? PyDict_SetDefault(decoder->classes, name, found) : NULL;
        Py_XDECREF(found);
    }
    Py_XDECREF(name);
    return type;
}

static PyObject *read_tuple(const reading *from, sdbs_tag tag, int depth) {
    PyObject *type = NULL;
    if (tag != SDBS_TAG_TUPLE && !(type = read_class(from, tag)))
        return NULL;
    PyObject *items = read_items(from, sdbs_span_count(from->form), PyTuple_New, depth);
    return items && type ? blame_bytes(PyObject_CallMethod(type, "_make", "(N)", items)) : items;
}

static PyObject *read_mapping(const reading *from, int depth) {
    reading keys = {from->decoder, from->form, from->form, from->form};
    PyObject *dict = PyDict_New();
    for (int64_t left = sdbs_span_count(from->form); dict && left; left--) {
        PyObject *key = read_value(&keys, depth + 1);
        PyObject *value = key ? read_value(from, depth + 1) : NULL;
        if (!value)
            Py_CLEAR(dict);
        else if (PyDict_SetItem(dict, key, value) < 0)
            Py_SETREF(dict, blame_bytes(NULL));
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *read_value(const reading *from, int depth) {
    int tag = depth <= SDBS_MAX_NESTING ? sdbs_span_byte(from->form) : 0;
    switch (tag) {
    case SDBS_TAG_NONE:
        Py_RETURN_NONE;
    case SDBS_TAG_BOOL:
    case SDBS_TAG_INT:
    case SDBS_TAG_FLOAT:
    case SDBS_TAG_COMPLEX:
        return read_fixed(from, tag);
    case SDBS_TAG_BIG_INT:
    case SDBS_TAG_STR:
    case SDBS_TAG_BYTES:
    case SDBS_TAG_FOREIGN:
    case SDBS_TAG_SPELLED:
        return read_sized(from, tag);
    case SDBS_TAG_ARRAY:
    case SDBS_TAG_SCALAR:
    case SDBS_TAG_TENSOR:
        return read_array(from, tag);
    case SDBS_TAG_LIST:
        return read_list(from, depth);
    case SDBS_TAG_TUPLE:
    case SDBS_TAG_NAMED:
    case SDBS_TAG_FOREIGN_NAMED:
        return read_tuple(from, tag, depth);
    case SDBS_TAG_MAPPING:
        return read_mapping(from, depth);
    default:
        return sdbs_not_a_row();
    }
}

static bool used_up(const sdbs_span *span) {
    return !span->failed && span->read == span->size;
}

PyObject *sdbs_decode(sdbs_decoder *decoder, const sdbs_encoded *row) {
    sdbs_encoded parts = *row;
    PyObject *element = read_value(&(reading){decoder, &parts.form, &parts.sizes, &parts.data}, 0);
    if (element && !(used_up(&parts.form) && used_up(&parts.sizes) && used_up(&parts.data))) {
        Py_DECREF(element);
        return sdbs_not_a_row();
    }
    return element;
}

void sdbs_decoder_clear(sdbs_decoder *decoder) {
    Py_CLEAR(decoder->classes);
}
