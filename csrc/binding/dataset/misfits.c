#include "binding/dataset/misfits.h"

#include "binding/dataset/plan.h"

static bool collates(PyObject *const *elements, Py_ssize_t count, const sdbs_collation *how) {
    PyObject *batch = sdbs_collate(elements, count, how);
    PyErr_Clear();
    Py_XDECREF(batch);
    return batch != NULL;
}

/* The first element that cannot join those before it. */
static Py_ssize_t first_misfit(PyObject *elements, const sdbs_collation *how) {
    Py_ssize_t fitting = 0, failing = PyList_GET_SIZE(elements);
    while (failing - fitting > 1) {
        Py_ssize_t middle = fitting + (failing - fitting) / 2;
        *(collates(PySequence_Fast_ITEMS(elements), middle, how) ? &fitting : &failing) = middle;
    }
    return fitting;
}

/* The misfit's origin, after that of an earlier element that it disagrees with: either may be the
 * odd one. */
static PyObject *origins_at_fault(const sdbs_row *rows, PyObject *elements,
                                  const sdbs_collation *how) {
    PyObject *const *items = PySequence_Fast_ITEMS(elements);
    Py_ssize_t misfit = first_misfit(elements, how);
    Py_ssize_t candidates = collates(items + misfit, 1, how) ? misfit : 0;
    for (Py_ssize_t i = 0; i < candidates; i++) {
        if (!collates((PyObject *[]){items[i], items[misfit]}, 2, how))
            return Py_BuildValue("kk", rows[i].origin, rows[misfit].origin);
    }
    return Py_BuildValue("(k)", rows[misfit].origin);
}

static PyObject *salts_of(const sdbs_plan *plan) {
    PyObject *salts = PyList_New(plan->count);
    for (int i = 0; salts && i < plan->count; i++) {
        const sdbs_stage *stage = &plan->stages[i];
        PyObject *salt = stage->traits.origins == SDBS_MAKES_ORIGINS
                             ? PyLong_FromUnsignedLong(stage->salt)
                             : Py_NewRef(Py_None);
        PyList_SET_ITEM(salts, i, salt);
        if (!salt)
            Py_CLEAR(salts);
    }
    return salts;
}

void sdbs_name_misfits(const sdbs_stage *stage, const sdbs_row *rows, PyObject *elements,
                       const sdbs_collation *how, const sdbs_error *error) {
    static PyObject *note_records;
    const sdbs_plan_object *plan =
        (const void *)((const char *)stage->plan - offsetof(sdbs_plan_object, plan));
    if (!plan->graph || !error->cause ||
        !PyErr_GivenExceptionMatches(error->cause, PyExc_ValueError))
        return;
    PyObject *origins = origins_at_fault(rows, elements, how);
    PyObject *salts = origins ? salts_of(stage->plan) : NULL;
    if (salts && sdbs_import(&note_records, "sdbs._running.records", "note_records"))
        Py_XDECREF(PyObject_CallFunction(note_records, "OOOiO", error->cause, plan->graph, salts,
                                         stage->index, origins));
    PyErr_Clear();
    Py_XDECREF(salts);
    Py_XDECREF(origins);
}
