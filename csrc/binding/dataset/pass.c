/* _core.Pass, an iterator over one epoch. */
#include "core/run/pass.h"
#include "binding/array.h"
#include "binding/dataset/plan.h"
#include "binding/dataset/threads.h"
#include "binding/module.h"
#include "binding/rows/box.h"
#include "core/ops/cache.h"

typedef struct pass_object {
    PyObject_HEAD
    PyObject *plan;
    PyObject *keeper; /* the _core.Threads that its threads go back to, or NULL */
    PyObject *weak_references;
    sdbs_pass *pass; /* NULL once it has ended */
    sdbs_block in_hand;
    int64_t head;
    /* What follows the elements in hand. */
    sdbs_code end;
    sdbs_error error;
    bool reading;
    bool closed;
    int threads;
    uint64_t origin; /* of the latest element */
    int64_t delivered;
    int64_t waited;
    sdbs_probe probe;
    int64_t began;
    int64_t ended;
} pass_object;

static PyObject *pass_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"plan",     "epoch",   "start",     "stop",    "threads", "adaptive",
                            "prefetch", "buffers", "epoch_key", "resting", NULL};
    sdbs_pass_options options = {.stop = INT64_MAX, .prefetch = INT64_MAX};
    sdbs_plan_object *plan;
    PyObject *epoch_key = NULL, *keeper = NULL;
    int adaptive = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!|$llliplO&O!O!", names,
                                     &sdbs_plan_type, &plan, &options.epoch, &options.start,
                                     &options.stop, &options.threads, &adaptive, &options.prefetch,
                                     sdbs_parse_buffers, &options.buffers, &PyLong_Type, &epoch_key,
                                     &sdbs_threads_type, &keeper))
        return NULL;
    uint64_t given_key = epoch_key ? PyLong_AsUnsignedLongLongMask(epoch_key) : 0;
    options.epoch_key = epoch_key ? &given_key : NULL;
    if (sdbs_exiting())
        options.threads = 0;
    options.adaptive = adaptive && options.threads;
    pass_object *self = (pass_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->plan = Py_NewRef(plan);
    self->keeper = options.threads ? Py_XNewRef(keeper) : NULL;
    options.pool = self->keeper ? sdbs_threads_take(keeper) : NULL;
    self->began = sdbs_now();
    if (sdbs_plan_root(&plan->plan)->calls_host && !plan->plan.unmetered)
        options.probe = &self->probe;
    sdbs_error error = {0};
    sdbs_code code = sdbs_pass_start(&plan->plan, &options, &self->pass, &error);
    sdbs_host_enter();
    if (code) {
        Py_DECREF(self);
        return sdbs_raise(&error);
    }
    return (PyObject *)self;
}

/* Frees the threads and what was read ahead. Fails if that is interrupted. */
static sdbs_code finish(pass_object *self, int64_t grace, sdbs_error *error) {
    sdbs_pass *pass = self->pass;
    if (!pass)
        return SDBS_OK;
    self->pass = NULL;
    self->threads = pass->most;
    self->ended = sdbs_now();
    sdbs_block in_hand = self->in_hand;
    self->in_hand = (sdbs_block){0};
    sdbs_block_free(&in_hand);
    sdbs_error_clear(&self->error);
    if (sdbs_pass_inherited(pass))
        return SDBS_OK;
    if (self->end != SDBS_END)
        sdbs_buffers_trim(pass->options.buffers);
    /* After an epoch that ran to its end, another is likely. */
    bool rests = self->keeper && self->end == SDBS_END && !sdbs_exiting();
    sdbs_pool *pool = NULL;
    sdbs_code code = sdbs_pass_close(pass, sdbs_exiting() ? 0 : grace, Py_NewRef(self->plan),
                                     rests ? &pool : NULL, error);
    sdbs_host_enter();
    if (pool)
        code = sdbs_threads_put(self->keeper, pool, error);
    Py_CLEAR(self->keeper);
    if (code || sdbs_exiting())
        return code;
    return sdbs_caches_settle(&((sdbs_plan_object *)self->plan)->plan, error);
}

static void refill(pass_object *self) {
    self->head = self->in_hand.count = 0;
    /* list(dataset) runs no bytecode, so nobody else looks for Ctrl-C. */
    if (PyErr_CheckSignals()) {
        self->end = sdbs_catch(&self->error);
        return;
    }
    int64_t start = sdbs_now();
    self->end = sdbs_pass_next(self->pass, &self->in_hand, &self->error);
    sdbs_host_enter();
    self->waited += sdbs_now() - start;
    /* A signal from the end of the wait must be handled before an element counts as delivered. */
    if (self->in_hand.count && PyErr_CheckSignals()) {
        sdbs_error interrupt = {0};
        sdbs_catch(&interrupt);
        self->end = sdbs_error_move(&self->error, &interrupt);
        sdbs_block_truncate(&self->in_hand, 0);
    }
}

/* NULL, with `error` saying why unless this is the end. */
static PyObject *next_element(pass_object *self, sdbs_error *error) {
    if (self->head == self->in_hand.count && !self->end)
        refill(self);
    if (self->closed) {
        sdbs_fail(error, SDBS_CLOSED, "the loader was closed");
        return NULL;
    }
    if (self->head == self->in_hand.count) {
        sdbs_error_move(error, &self->error);
        return NULL;
    }
    sdbs_row *row = &self->in_hand.rows[self->head++];
    self->origin = row->origin;
    PyObject *element = sdbs_box(row);
    if (!element)
        sdbs_catch(error);
    sdbs_row_clear(row);
    return element;
}

static PyObject *deliver(pass_object *self) {
    sdbs_error error;
    error.code = SDBS_OK;
    error.cause = NULL;
    if (self->reading)
        return PyErr_Format(PyExc_ValueError, "this pass is already being read");
    if (self->pass && sdbs_pass_inherited(self->pass))
        sdbs_fail(&error, SDBS_CLOSED,
                  "this pass belongs to the process that forked this one: start a new pass");
    else if (!self->pass && self->closed)
        sdbs_fail(&error, SDBS_CLOSED, "the loader was closed");
    else if (self->pass) {
        self->reading = true;
        PyObject *element = next_element(self, &error);
        self->reading = false;
        if (element) {
            self->delivered++;
            return element;
        }
    }
    sdbs_error interrupt = {0};
    if (finish(self, SDBS_BRIEF_GRACE, &interrupt))
        sdbs_error_move(&error, &interrupt);
    return error.code ? sdbs_raise(&error) : NULL;
}

static PyObject *pass_next(pass_object *self) {
    PyObject *element;
    Py_BEGIN_CRITICAL_SECTION(self);
    element = deliver(self);
    Py_END_CRITICAL_SECTION();
    return element;
}

static PyObject *pass_stop(pass_object *self, PyObject *arguments) {
    double grace = (double)SDBS_BRIEF_GRACE / SDBS_SECOND;
    if (!PyArg_ParseTuple(arguments, "|d", &grace))
        return NULL;
    sdbs_error error = {0};
    Py_BEGIN_CRITICAL_SECTION(self);
    self->closed |= self->pass != NULL;
    if (self->reading)
        sdbs_pass_cancel(self->pass);
    else
        finish(self, (int64_t)(grace * SDBS_SECOND), &error);
    Py_END_CRITICAL_SECTION();
    return error.code ? sdbs_raise(&error) : Py_NewRef(Py_None);
}

static void pass_finalize(pass_object *self) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    sdbs_error error = {0};
    if (finish(self, SDBS_BRIEF_GRACE, &error)) {
        sdbs_raise(&error);
        PyErr_WriteUnraisable(NULL);
    }
    PyErr_Restore(type, exception, traceback);
}

static int pass_traverse(pass_object *self, visitproc visit, void *arg) {
    Py_VISIT(self->plan);
    return 0;
}

static void pass_dealloc(pass_object *self) {
    if (PyObject_CallFinalizerFromDealloc((PyObject *)self) < 0)
        return;
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    Py_XDECREF(self->plan);
    Py_XDECREF(self->keeper);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *pass_delivered(pass_object *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(self->delivered);
}

static PyObject *pass_origin(pass_object *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(self->origin);
}

static PyObject *pass_threads(pass_object *self, void *Py_UNUSED(closure)) {
    int threads;
    Py_BEGIN_CRITICAL_SECTION(self);
    threads = self->pass ? self->pass->most : self->threads;
    Py_END_CRITICAL_SECTION();
    return PyLong_FromLong(threads);
}

static PyObject *pass_seconds(pass_object *self, void *Py_UNUSED(closure)) {
    int64_t until;
    Py_BEGIN_CRITICAL_SECTION(self);
    until = self->pass ? sdbs_now() : self->ended;
    Py_END_CRITICAL_SECTION();
    return PyFloat_FromDouble((double)(until - self->began) / 1e9);
}

static PyObject *pass_wait_seconds(pass_object *self, void *Py_UNUSED(closure)) {
    return PyFloat_FromDouble((double)self->waited / 1e9);
}

static PyObject *pass_busy_cores(pass_object *self, void *Py_UNUSED(closure)) {
    int64_t wall = self->probe.wall;
    return PyFloat_FromDouble(wall ? (double)self->probe.processor / (double)wall : 0);
}

static PyObject *pass_gil_probes(pass_object *self, void *Py_UNUSED(closure)) {
    return Py_BuildValue("LL", (long long)self->probe.found_taken, (long long)self->probe.tries);
}

static PyMethodDef pass_methods[] = {
    {"stop", SDBS_METHOD(pass_stop), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef pass_properties[] = {
    {.name = "delivered", .get = (getter)pass_delivered},
    {.name = "origin", .get = (getter)pass_origin},
    {.name = "threads", .get = (getter)pass_threads},
    {.name = "seconds", .get = (getter)pass_seconds},
    {.name = "wait_seconds", .get = (getter)pass_wait_seconds},
    {.name = "busy_cores", .get = (getter)pass_busy_cores},
    {.name = "gil_probes", .get = (getter)pass_gil_probes},
    {0},
};

static PyTypeObject pass_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Pass",
    .tp_basicsize = sizeof(pass_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_weaklistoffset = offsetof(pass_object, weak_references),
    .tp_new = pass_new,
    .tp_finalize = (destructor)pass_finalize,
    .tp_dealloc = (destructor)pass_dealloc,
    .tp_traverse = (traverseproc)pass_traverse,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)pass_next,
    .tp_methods = pass_methods,
    .tp_getset = pass_properties,
};

PyObject *sdbs_pass_take(PyObject *pass, uint64_t *origin) {
    if (!Py_IS_TYPE(pass, &pass_type))
        return PyErr_Format(PyExc_TypeError, "expected a pass");
    pass_object *self = (pass_object *)pass;
    PyObject *element = pass_next(self);
    *origin = self->origin;
    return element;
}

int sdbs_add_pass(PyObject *module) {
    return PyModule_AddType(module, &pass_type);
}
