/* Makes the plans of `pack` and `bucket`, and counts the turns of a `mix`. */
#include "binding/sequences/sequences.h"

#include "core/sequences/buckets.h"
#include "core/sequences/cuts.h"
#include "core/sequences/fit.h"
#include "core/sequences/turns.h"

/* Joins arrays of int64 lengths. */
static bool collect(PyObject *chunks, sdbs_words *lengths) {
    PyObject *iterator = PyObject_GetIter(chunks), *chunk;
    while (iterator && !PyErr_Occurred() && (chunk = PyIter_Next(iterator))) {
        Py_buffer view;
        if (PyObject_GetBuffer(chunk, &view, PyBUF_SIMPLE) == 0) {
            if (!sdbs_words_append(lengths, view.buf, (size_t)view.len / 8 * 8))
                PyErr_NoMemory();
            PyBuffer_Release(&view);
        }
        Py_DECREF(chunk);
    }
    Py_XDECREF(iterator);
    if (PyErr_Occurred()) {
        sdbs_words_free(lengths);
        return false;
    }
    return true;
}

static void free_words(PyObject *capsule) {
    free(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *deliver(sdbs_words *plan, sdbs_error *error) {
    sdbs_host_enter();
    PyObject *owner = error->code ? sdbs_raise(error) : PyCapsule_New(plan->data, NULL, free_words);
    if (!owner)
        sdbs_words_free(plan);
    return sdbs_array_over(owner, plan->data, plan->count, NPY_INT64);
}

static PyObject *plan_packing(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *chunks;
    long long length;
    int whole;
    sdbs_words words = {0};
    if (!PyArg_ParseTuple(arguments, "OLp", &chunks, &length, &whole))
        return NULL;
    if (length < 1 || length > SDBS_MAX_PACK_LENGTH)
        return PyErr_Format(PyExc_ValueError, "the length %lld is out of range", length);
    if (!collect(chunks, &words))
        return NULL;
    sdbs_error error = {0};
    sdbs_host_leave();
    if (whole)
        sdbs_fit_plan(&words, length, &error);
    else
        sdbs_cuts_plan(&words, &error);
    return deliver(&words, &error);
}

static PyObject *plan_buckets(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *chunks;
    sdbs_budget budget;
    sdbs_words words = {0};
    if (!PyArg_ParseTuple(arguments, "Olll", &chunks, &budget.max_tokens, &budget.max_rows,
                          &budget.multiple))
        return NULL;
    if (budget.max_rows < 1 || budget.multiple < 1)
        return PyErr_Format(PyExc_ValueError, "max_rows and multiple must be positive");
    if (!collect(chunks, &words))
        return NULL;
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_buckets_plan(&words, &budget, &error);
    return deliver(&words, &error);
}

static PyObject *count_turns(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer weights;
    unsigned long long seed;
    long long length;
    if (!PyArg_ParseTuple(arguments, "y*KL", &weights, &seed, &length))
        return NULL;
    int count = (int)(weights.len / 8);
    sdbs_turns turns;
    sdbs_error error = {0};
    PyObject *counts = sdbs_turns_init(&turns, weights.buf, count, seed, &error)
                           ? sdbs_raise(&error)
                           : PyList_New(count);
    length = sdbs_min(sdbs_max(length, 0), SDBS_TURNS_END);
    for (int i = 0; counts && i < count; i++) {
        PyObject *turns_of_one = PyLong_FromLongLong(sdbs_turns_before(&turns, i, length));
        PyList_SET_ITEM(counts, i, turns_of_one);
        if (!turns_of_one)
            Py_CLEAR(counts);
    }
    sdbs_turns_free(&turns);
    PyBuffer_Release(&weights);
    return counts;
}

int sdbs_add_planners(PyObject *module) {
    static PyMethodDef functions[] = {{"plan_packing", plan_packing, METH_VARARGS, NULL},
                                      {"plan_buckets", plan_buckets, METH_VARARGS, NULL},
                                      {"count_turns", count_turns, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddIntConstant(module, "MAX_PACK_LENGTH", SDBS_MAX_PACK_LENGTH) < 0
               ? -1
               : PyModule_AddFunctions(module, functions);
}
