#include "binding/stack.h"

#include "binding/array.h"
#include "core/base/numbers.h"
#include "core/rows/copy.h"

/* The module of the rare cases that are easier in Python. */
#define RARE_CASES "sdbs._collating"

PyObject *sdbs_leaves_differ(const sdbs_field *field, PyObject *one, PyObject *other) {
    return sdbs_field_error(PyExc_ValueError, field,
                            "is %.80R (%s) in one element of a batch and %.80R (%s) in another: "
                            "fill in missing values, make them alike, or pass collate=",
                            one, Py_TYPE(one)->tp_name, other, Py_TYPE(other)->tp_name);
}

static bool is_text(PyObject *leaf) {
    return PyUnicode_Check(leaf) || PyBytes_Check(leaf);
}

static bool is_number(PyObject *leaf) {
    return PyLong_Check(leaf) || PyFloat_Check(leaf) || PyComplex_Check(leaf) ||
           (PyArray_IsScalar(leaf, Generic) && !is_text(leaf));
}

static bool is_foreign_array(PyObject *leaf) {
    return !PyArray_Check(leaf) && !PyArray_IsScalar(leaf, Generic) &&
           PyObject_HasAttrString((PyObject *)Py_TYPE(leaf), "__array__");
}

static bool is_empty_list(PyObject *leaf) {
    return PyList_Check(leaf) && PyList_GET_SIZE(leaf) == 0;
}

static bool starts_with_number(PyObject *list) {
    for (int depth = 0; depth < SDBS_MAX_AXES && PyList_Check(list); depth++) {
        Py_ssize_t first = 0;
        while (first < PyList_GET_SIZE(list) - 1 && PyList_GET_ITEM(list, first) == Py_None)
            first++;
        if (PyList_GET_SIZE(list) == 0)
            return true;
        list = PyList_GET_ITEM(list, first);
    }
    return is_number(list);
}

static PyObject *list_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++)
        PyList_SET_ITEM(list, i, Py_NewRef(items[i]));
    return list;
}

/* Python's integers, exactly: NumPy would round a mix of small ones and 64-bit hashes to floats. */
static PyObject *stack_integers(PyObject *const *numbers, npy_intp count, const sdbs_field *field) {
    PyObject *negative = NULL, *large = NULL;
    uint64_t *values = sdbs_buffer_allocate(NULL, (size_t)count * sizeof *values);
    if (!values)
        return PyErr_NoMemory();
    for (npy_intp i = 0; i < count; i++) {
        int overflow;
        long long value = PyLong_AsLongLongAndOverflow(numbers[i], &overflow);
        values[i] = overflow ? PyLong_AsUnsignedLongLong(numbers[i]) : (uint64_t)value;
        if (overflow)
            large = numbers[i];
        else if (value < 0)
            negative = numbers[i];
        if ((overflow && PyErr_Occurred()) || (large && negative)) {
            PyErr_Clear();
            sdbs_buffer_free(values);
            return sdbs_field_error(PyExc_ValueError, field,
                                    "holds %R in a batch that no 64-bit integer type can hold "
                                    "exactly: convert it to float or str",
                                    large);
        }
    }
    PyArray_Descr *dtype = PyArray_DescrFromType(large ? NPY_UINT64 : NPY_INT64);
    PyObject *batch = sdbs_array_adopt(values, dtype, 1, &count);
    Py_DECREF(dtype);
    return batch;
}

static bool all_of_type(PyObject *const *items, Py_ssize_t count, PyTypeObject *type) {
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!Py_IS_TYPE(items[i], type))
            return false;
    }
    return true;
}

/* Python floats, or NumPy numbers of one type, without an array for each. */
static PyObject *stack_scalars(PyObject *const *scalars, npy_intp count) {
    bool floats = PyFloat_CheckExact(scalars[0]);
    PyArray_Descr *dtype =
        floats ? PyArray_DescrFromType(NPY_FLOAT64) : PyArray_DescrFromScalar(scalars[0]);
    PyObject *batch = dtype ? sdbs_array_new(NULL, dtype, 1, &count) : NULL;
    for (npy_intp i = 0; batch && i < count; i++) {
        void *item = PyArray_GETPTR1((PyArrayObject *)batch, i);
        if (floats)
            *(double *)item = PyFloat_AS_DOUBLE(scalars[i]);
        else
            PyArray_ScalarAsCtype(scalars[i], item);
    }
    Py_XDECREF(dtype);
    return batch;
}

/* NumPy makes floats of integers if some are too large for int64 and others are not. */
static bool may_be_rounded(PyArrayObject *array) {
    const double *items = PyArray_DATA(array);
    npy_intp count = PyArray_TYPE(array) == NPY_FLOAT64 ? PyArray_SIZE(array) : 0;
    for (npy_intp i = 0; i < count; i++) {
        if (items[i] >= 0x1p63)
            return true;
    }
    return false;
}

/* None for a list that is not numbers in a regular shape. */
static PyObject *list_as_array(PyObject *list, const sdbs_field *field) {
    static PyObject *exactly;
    Py_ssize_t size = PyList_GET_SIZE(list);
    if (size && all_of_type(PySequence_Fast_ITEMS(list), size, &PyLong_Type))
        return stack_integers(PySequence_Fast_ITEMS(list), size, field);
    if (!starts_with_number(list))
        Py_RETURN_NONE;
    PyObject *array = PyArray_FROM_O(list);
    if (!array && !PyErr_ExceptionMatches(PyExc_ValueError))
        return NULL;
    PyErr_Clear();
    if (array &&
        (PyArray_ISOBJECT((PyArrayObject *)array) || may_be_rounded((PyArrayObject *)array))) {
        Py_DECREF(array);
        return sdbs_import(&exactly, RARE_CASES, "list_exactly")
                   ? PyObject_CallFunction(exactly, "ON", list, sdbs_field_name(field))
                   : NULL;
    }
    if (array && !PyArray_ISSTRING((PyArrayObject *)array))
        return array;
    Py_XDECREF(array);
    Py_RETURN_NONE;
}

PyObject *sdbs_leaf_as_array(PyObject *leaf, const sdbs_field *field) {
    if (PyArray_CheckExact(leaf))
        return Py_NewRef(leaf);
    if (PyList_Check(leaf))
        return list_as_array(leaf, field);
    if (PyArray_Check(leaf) && PyObject_HasAttrString(leaf, "filled"))
        return sdbs_field_error(PyExc_TypeError, field,
                                "is a masked array, whose mask a batch would lose: use .filled()");
    if (is_text(leaf) || !(is_number(leaf) || PyArray_Check(leaf) || is_foreign_array(leaf)))
        Py_RETURN_NONE;
    return PyArray_FROM_OF(leaf, NPY_ARRAY_ENSUREARRAY);
}

static PyObject *shapes_differ(const sdbs_field *field, PyArrayObject *one, PyArrayObject *other) {
    PyObject *first = PyArray_IntTupleFromIntp(PyArray_NDIM(one), PyArray_DIMS(one));
    PyObject *second = PyArray_IntTupleFromIntp(PyArray_NDIM(other), PyArray_DIMS(other));
    if (first && second)
        sdbs_field_error(
            PyExc_ValueError, field, "has shape %R in one element of a batch and %R in another: %s",
            first, second,
            PyArray_NDIM(one) == PyArray_NDIM(other) ? "resize them, or give it a value in pad="
                                                     : "give them the same number of axes");
    Py_XDECREF(first);
    Py_XDECREF(second);
    return NULL;
}

/* What the leaves of one field have in common. */
typedef struct common_form {
    PyArray_Descr *dtype; /* owned */
    int axes;
    npy_intp shape[SDBS_MAX_AXES + 1]; /* the batch's */
    bool ragged;
    bool rounds; /* the dtype is a float because signed integers met unsigned ones */
} common_form;

/* An empty list has no dtype or rank of its own, so it takes the others'. */
static int find_common_form(common_form *form, PyObject *const *leaves, PyArrayObject **arrays,
                            PyObject *pad, const sdbs_field *field) {
    Py_ssize_t count = form->shape[0], model = 0;
    while (model < count - 1 && is_empty_list(leaves[model]))
        model++;
    PyArrayObject *first = arrays[model];
    form->axes = PyArray_NDIM(first);
    form->dtype = pad && is_empty_list(leaves[model])
                      ? PyArray_DescrFromObject(pad, NULL)
                      : PyArray_PromoteTypes(PyArray_DESCR(first), PyArray_DESCR(first));
    for (Py_ssize_t i = 0; form->dtype && i < count; i++) {
        PyArray_Descr *dtype = PyArray_DESCR(arrays[i]);
        bool empty = is_empty_list(leaves[i]) && form->axes > 0;
        bool same_rank = PyArray_NDIM(arrays[i]) == form->axes;
        bool same_shape = same_rank && PyArray_CompareLists(PyArray_DIMS(first),
                                                            PyArray_DIMS(arrays[i]), form->axes);
        if (!same_shape && !(pad && (same_rank || empty))) {
            shapes_differ(field, first, arrays[i]);
            return -1;
        }
        form->ragged |= !same_shape;
        for (int axis = 0; !empty && axis < form->axes; axis++)
            form->shape[axis + 1] = sdbs_max(form->shape[axis + 1], PyArray_DIM(arrays[i], axis));
        if (empty || dtype == form->dtype)
            continue;
        /* NumPy would spell the numbers out to match the text. */
        bool mixed = PyDataType_ISSTRING(dtype) != PyDataType_ISSTRING(form->dtype);
        bool integers = PyDataType_ISINTEGER(dtype) && PyDataType_ISINTEGER(form->dtype);
        Py_SETREF(form->dtype, mixed ? NULL : PyArray_PromoteTypes(form->dtype, dtype));
        form->rounds |= integers && form->dtype && PyDataType_ISFLOAT(form->dtype);
        if (!form->dtype) {
            PyErr_Clear();
            sdbs_leaves_differ(field, leaves[model], leaves[i]);
        }
    }
    return form->dtype ? 0 : -1;
}

PyArrayObject *sdbs_padding_item(sdbs_stacking *stacking, PyObject *pad, PyArray_Descr *dtype,
                                 const sdbs_field *field) {
    static PyObject *convert;
    if (!sdbs_import(&convert, "sdbs._padding", "padding_item"))
        return NULL;
    PyObject *name = sdbs_field_name(field);
    PyObject *earlier = stacking->padded_field ? stacking->padded_field : Py_None;
    PyObject *item =
        name ? PyObject_CallFunctionObjArgs(convert, pad, dtype, name, earlier, NULL) : NULL;
    if (item && stacking->single_pad)
        Py_XSETREF(stacking->padded_field, Py_NewRef(name));
    Py_XDECREF(name);
    return (PyArrayObject *)item;
}

static int copy_arrays(PyArrayObject *batch, PyArrayObject **arrays, const common_form *form,
                       const PyArrayObject *padding) {
    static const int64_t nothing[SDBS_MAX_AXES];
    Py_ssize_t count = form->shape[0];
    sdbs_view *views = PyMem_New(sdbs_view, (size_t)count);
    if (!views) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        views[i] = (sdbs_view){PyArray_BYTES(batch), nothing, nothing};
        if (PyArray_SIZE(arrays[i]) == 0)
            continue;
        if (!PyArray_EquivTypes(PyArray_DESCR(arrays[i]), form->dtype)) {
            Py_INCREF(form->dtype);
            Py_SETREF(arrays[i], (PyArrayObject *)PyArray_CastToType(arrays[i], form->dtype, 0));
            if (!arrays[i]) {
                PyMem_Free(views);
                return -1;
            }
        }
        views[i] = (sdbs_view){PyArray_BYTES(arrays[i]), PyArray_DIMS(arrays[i]),
                               PyArray_STRIDES(arrays[i])};
    }
    int64_t item_bytes = PyArray_ITEMSIZE(batch);
    if (PyArray_NBYTES(batch) > SDBS_BRIEF_COPY)
        sdbs_host_leave();
    sdbs_stack(PyArray_BYTES(batch), form->shape + 1, views, count, form->axes, item_bytes,
               padding ? PyArray_DATA((PyArrayObject *)padding) : NULL);
    sdbs_host_enter();
    PyMem_Free(views);
    return 0;
}

static int avoid_rounding(common_form *form, PyArrayObject **arrays, const sdbs_field *field) {
    static PyObject *exact_dtype;
    Py_SETREF(form->dtype,
              sdbs_import(&exact_dtype, RARE_CASES, "exact_dtype")
                  ? (PyArray_Descr *)PyObject_CallFunction(
                        exact_dtype, "NON", list_of((PyObject **)arrays, form->shape[0]),
                        form->dtype, sdbs_field_name(field))
                  : NULL);
    return form->dtype ? 0 : -1;
}

static PyObject *stack_arrays(sdbs_stacking *stacking, PyObject *const *leaves,
                              PyArrayObject **arrays, PyObject *pad, const sdbs_field *field) {
    static PyObject *stack_objects;
    common_form form = {.shape = {stacking->count}};
    PyArrayObject *padding = NULL;
    PyObject *batch = NULL;
    if (find_common_form(&form, leaves, arrays, pad, field) < 0 ||
        (form.rounds && avoid_rounding(&form, arrays, field) < 0))
        goto done;
    const sdbs_collation *how = stacking->how;
    if (pad && form.axes && form.shape[1] == how->length && how->padded_length > how->length) {
        form.shape[1] = how->padded_length;
        form.ragged = true;
    }
    if (form.ragged && !(padding = sdbs_padding_item(stacking, pad, form.dtype, field)))
        goto done;
    if (!sdbs_is_plain(form.dtype)) {
        if (sdbs_import(&stack_objects, "sdbs._padding", "stack_references"))
            batch = PyObject_CallFunction(stack_objects, "NNOO",
                                          list_of((PyObject **)arrays, stacking->count),
                                          PyArray_IntTupleFromIntp(form.axes + 1, form.shape),
                                          form.dtype, padding ? (PyObject *)padding : Py_None);
        goto done;
    }
    batch = sdbs_array_new(stacking->how->buffers, form.dtype, form.axes + 1, form.shape);
    if (batch && copy_arrays((PyArrayObject *)batch, arrays, &form, padding) < 0)
        Py_CLEAR(batch);
done:
    Py_XDECREF(form.dtype);
    Py_XDECREF(padding);
    return batch;
}

/* Stacks `leaves` again, once each None has become NaN, NaT or an empty list. */
static PyObject *stack_with_gaps(sdbs_stacking *stacking, PyObject *const *leaves, PyObject *pad,
                                 const sdbs_field *field, PyObject *number) {
    static PyObject *fill_gaps;
    PyObject *filled =
        sdbs_import(&fill_gaps, RARE_CASES, "fill_gaps")
            ? PyObject_CallFunction(fill_gaps, "NO", list_of(leaves, stacking->count),
                                    pad ? Py_True : Py_False)
            : NULL;
    PyObject *batch = NULL;
    if (filled == Py_None)
        sdbs_leaves_differ(field, number, Py_None);
    else if (filled)
        batch = sdbs_stack_leaves(stacking, PySequence_Fast_ITEMS(filled), pad, field);
    Py_XDECREF(filled);
    return batch;
}

/* Tensors of a dtype that NumPy lacks stay tensors. Anything else leaves the TypeError as it is. */
static PyObject *stack_unconverted(const sdbs_stacking *stacking, PyObject *const *leaves,
                                   PyObject *pad, const sdbs_field *field) {
    static PyObject *stack_tensors;
    PyObject *refusal = sdbs_take_exception(), *batch = NULL;
    if (sdbs_import(&stack_tensors, RARE_CASES, "stack_narrow_floats"))
        batch = PyObject_CallFunction(stack_tensors, "NONO", list_of(leaves, stacking->count),
                                      pad ? pad : Py_None, sdbs_field_name(field), refusal);
    Py_XDECREF(refusal);
    return batch;
}

static PyObject *stack_any(sdbs_stacking *stacking, PyObject *const *leaves, PyObject *pad,
                           const sdbs_field *field) {
    PyObject *arrays = PyList_New(stacking->count);
    PyObject *number = NULL, *object = NULL;
    for (Py_ssize_t i = 0; arrays && i < stacking->count; i++) {
        PyObject *array = sdbs_leaf_as_array(leaves[i], field);
        if (!array) {
            Py_DECREF(arrays);
            return PyErr_ExceptionMatches(PyExc_TypeError)
                       ? stack_unconverted(stacking, leaves, pad, field)
                       : NULL;
        }
        PyList_SET_ITEM(arrays, i, array);
        /* A list with nothing in it, at any depth, may as well be one of text. */
        if (array == Py_None && (!object || object == Py_None))
            object = leaves[i];
        else if (array != Py_None && !number &&
                 (!PyList_Check(leaves[i]) || PyArray_SIZE((PyArrayObject *)array)))
            number = leaves[i];
    }
    if (!arrays)
        return NULL;
    PyObject *batch;
    if (!object && (number || pad))
        batch = stack_arrays(stacking, leaves, (PyArrayObject **)PySequence_Fast_ITEMS(arrays), pad,
                             field);
    else if (number && object == Py_None)
        batch = stack_with_gaps(stacking, leaves, pad, field, number);
    else if (number)
        batch = sdbs_leaves_differ(field, number, object);
    else
        batch = list_of(leaves, stacking->count);
    Py_DECREF(arrays);
    return batch;
}

PyObject *sdbs_stack_leaves(sdbs_stacking *stacking, PyObject *const *leaves, PyObject *pad,
                            const sdbs_field *field) {
    PyObject *first = leaves[0];
    if (all_of_type(leaves, stacking->count, Py_TYPE(first))) {
        if (is_text(first))
            return list_of(leaves, stacking->count);
        if (PyLong_CheckExact(first))
            return stack_integers(leaves, stacking->count, field);
        if (PyFloat_CheckExact(first) || PyArray_IsScalar(first, Bool) ||
            (PyArray_IsScalar(first, Number) && !PyArray_IsScalar(first, Timedelta)))
            return stack_scalars(leaves, stacking->count);
    }
    if (stacking->how->foreign && is_foreign_array(first)) {
        PyObject *batch =
            PyObject_CallFunction(stacking->how->foreign, "NON", list_of(leaves, stacking->count),
                                  pad ? pad : Py_None, sdbs_field_name(field));
        if (batch != Py_NotImplemented)
            return batch;
        Py_DECREF(batch);
    }
    return stack_any(stacking, leaves, pad, field);
}
