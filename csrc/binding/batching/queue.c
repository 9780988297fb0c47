/* sdbs._core.Queue. Its arguments were checked in Python, and times are in nanoseconds. */
#include "binding/batching/objects.h"

#include <structmember.h>

static int read_batch_sizes(QueueObject *self, PyObject *sizes) {
    if (!PyTuple_GET_SIZE(sizes))
        return 0;
    if (!(self->batch_sizes = PyMem_New(int64_t, (size_t)PyTuple_GET_SIZE(sizes)))) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(sizes); i++) {
        if ((self->batch_sizes[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(sizes, i))) == -1)
            return -1;
    }
    return 0;
}

static int set_collation(QueueObject *self, PyObject *pad) {
    if (!(self->collation.foreign = sdbs_tensor_stacker(false)))
        return -1;
    self->collation.pad = pad == Py_None ? NULL : Py_NewRef(pad);
    if (!(self->collation.buffers = sdbs_buffers_create())) {
        PyErr_NoMemory();
        return -1;
    }
    return 0;
}

static PyObject *queue_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *scheduler, *functions, *pad, *sizes, *length;
    long long max_batch_size, max_enqueued_batches, max_wait, max_tokens, priority;
    int replicated, split, isolate_errors;
    if (!PyArg_ParseTuple(arguments, "O!O!pLLLOO!ppLOL", &sdbs_scheduler_type, &scheduler,
                          &PyTuple_Type, &functions, &replicated, &max_batch_size,
                          &max_enqueued_batches, &max_wait, &pad, &PyTuple_Type, &sizes, &split,
                          &isolate_errors, &max_tokens, &length, &priority))
        return NULL;
    QueueObject *self = (QueueObject *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->scheduler = (SchedulerObject *)Py_NewRef(scheduler);
    self->functions = Py_NewRef(functions);
    self->length = length == Py_None ? NULL : Py_NewRef(length);
    if (read_batch_sizes(self, sizes) == 0 && set_collation(self, pad) == 0) {
        sdbs_queue_options options = {.host = &sdbs_python_queue_host,
                                      .handle = self,
                                      .limits = {.rows = max_batch_size,
                                                 .tokens = max_tokens ? max_tokens : INT64_MAX,
                                                 .sizes = self->batch_sizes,
                                                 .by_length = max_tokens || self->length},
                                      .max_enqueued_batches = max_enqueued_batches,
                                      .max_wait = max_wait,
                                      .priority = priority,
                                      .replicas = replicated ? (int)PyTuple_GET_SIZE(functions) : 0,
                                      .split = split,
                                      .isolate_errors = isolate_errors};
        sdbs_error error = {0};
        if ((self->core = sdbs_queue_create(self->scheduler->core, &options, &error)))
            return (PyObject *)self;
        sdbs_raise(&error);
    }
    Py_DECREF(self);
    return NULL;
}

static int queue_traverse(QueueObject *self, visitproc visit, void *arg) {
    Py_VISIT(self->scheduler);
    Py_VISIT(self->functions);
    Py_VISIT(self->length);
    Py_VISIT(self->collation.pad);
    return 0;
}

static int queue_clear(QueueObject *self) {
    Py_CLEAR(self->functions);
    Py_CLEAR(self->length);
    Py_CLEAR(self->collation.pad);
    return 0;
}

static void queue_dealloc(QueueObject *self) {
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    if (self->core)
        sdbs_queue_release(self->core);
    if (self->collation.buffers)
        sdbs_buffers_release(self->collation.buffers);
    queue_clear(self);
    Py_XDECREF(self->collation.foreign);
    PyMem_Free(self->batch_sizes);
    Py_XDECREF(self->scheduler);
    Py_TYPE(self)->tp_free(self);
}

/* On success the core has a reference of its own, and the host may have been left. */
static int enqueue(QueueObject *self, TaskObject *task, bool hold) {
    sdbs_error error = {0};
    Py_INCREF(task);
    if (!task->future) /* the thread that this wakes will want the GIL */
        sdbs_host_leave();
    if (!sdbs_queue_submit(self->core, task->core, hold, &error))
        return 0;
    sdbs_raise(&error);
    Py_CLEAR(task->queue);
    Py_CLEAR(task->future);
    Py_DECREF(task);
    return -1;
}

static bool takes(Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted)
        PyErr_Format(PyExc_TypeError, "takes %zd arguments, not %zd", wanted, given);
    return given == wanted;
}

/* call(arguments, timeout, priority) */
static PyObject *queue_call(QueueObject *self, PyObject *const *given, Py_ssize_t count) {
    TaskObject *task =
        takes(count, 3) ? sdbs_task_object_new(self, given, SDBS_BORROWED_EXAMPLE, Py_None) : NULL;
    if (!task)
        return NULL;
    task->holds_device = sdbs_holds_device(self->scheduler);
    PyObject *result = NULL;
    if (enqueue(self, task, true) == 0) {
        if (sdbs_task_object_await(task, self, SDBS_TASK_ANSWERED) == 0)
            result = sdbs_task_object_outcome(task);
        else
            sdbs_task_object_cancel(task);
    }
    Py_DECREF(task);
    return result;
}

/* Raises as the future would, if the task ended while it waited for room. */
static int await_room(QueueObject *self, TaskObject *task, PyObject *future) {
    if (sdbs_task_object_await(task, self, SDBS_TASK_ACCEPTED) < 0) {
        sdbs_task_object_cancel(task);
        return -1;
    }
    if (sdbs_task_heard(task->core, SDBS_TASK_ACCEPTED))
        return 0;
    PyObject *result = PyObject_CallMethod(future, "result", NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* submit(arguments, timeout, priority, block, future, many, listener) */
static PyObject *queue_submit(QueueObject *self, PyObject *const *given, Py_ssize_t count) {
    int block = takes(count, 7) ? PyObject_IsTrue(given[3]) : -1;
    if (block < 0)
        return NULL;
    sdbs_input_form form = given[5] == Py_True ? SDBS_COPIED_ROWS : SDBS_COPIED_EXAMPLE;
    TaskObject *task = sdbs_task_object_new(self, given, form, given[6]);
    if (!task)
        return NULL;
    PyObject *future = given[4];
    PyObject *added = PyObject_CallMethod(future, "add_done_callback", "O", task);
    if (added)
        task->future = Py_NewRef(future);
    if (!added || enqueue(self, task, block) < 0 || await_room(self, task, future) < 0)
        Py_CLEAR(task);
    Py_XDECREF(added);
    return (PyObject *)task;
}

/* submit_async(arguments, timeout, priority, block, future, many, listener, loop) */
static PyObject *queue_submit_async(QueueObject *self, PyObject *const *given, Py_ssize_t count) {
    int block = takes(count, 8) ? PyObject_IsTrue(given[3]) : -1;
    if (block < 0)
        return NULL;
    sdbs_input_form form = given[5] == Py_True   ? SDBS_COPIED_ROWS
                           : given[6] == Py_None ? SDBS_BORROWED_EXAMPLE
                                                 : SDBS_COPIED_EXAMPLE;
    TaskObject *task = sdbs_task_object_new(self, given, form, given[6]);
    if (!task)
        return NULL;
    task->future = Py_NewRef(given[4]);
    task->loop = Py_NewRef(given[7]);
    sdbs_error error = {0};
    if (enqueue(self, task, block) < 0) {
        Py_CLEAR(task);
    } else if (sdbs_queue_await_elsewhere(self->core, task->core, &error)) {
        sdbs_task_object_cancel(task);
        Py_SETREF(task, (TaskObject *)sdbs_raise(&error));
    }
    return (PyObject *)task;
}

static PyObject *queue_close(QueueObject *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_error error = {0};
    if (sdbs_queue_close(self->core, &error))
        return sdbs_raise(&error);
    sdbs_host_enter();
    sdbs_buffers_trim(self->collation.buffers);
    Py_RETURN_NONE;
}

static PyObject *queue_room(QueueObject *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_error error = {0};
    sdbs_queue_counts counts;
    if (sdbs_queue_read_counts(self->core, &counts, &error))
        return sdbs_raise(&error);
    return Py_BuildValue("LL", (long long)counts.enqueued_tasks, (long long)counts.capacity);
}

static PyMethodDef queue_methods[] = {
    {"call", SDBS_METHOD(queue_call), METH_FASTCALL, NULL},
    {"submit", SDBS_METHOD(queue_submit), METH_FASTCALL, NULL},
    {"submit_async", SDBS_METHOD(queue_submit_async), METH_FASTCALL, NULL},
    {"close", SDBS_METHOD(queue_close), METH_NOARGS, NULL},
    {"room", SDBS_METHOD(queue_room), METH_NOARGS, NULL},
    {"stats", SDBS_METHOD(sdbs_queue_object_stats), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef queue_members[] = {
    {"scheduler", T_OBJECT_EX, offsetof(QueueObject, scheduler), READONLY, NULL},
    {0},
};

PyTypeObject sdbs_queue_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Queue",
    .tp_basicsize = sizeof(QueueObject),
    .tp_weaklistoffset = offsetof(QueueObject, weak_references),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = queue_new,
    .tp_dealloc = (destructor)queue_dealloc,
    .tp_traverse = (traverseproc)queue_traverse,
    .tp_clear = (inquiry)queue_clear,
    .tp_methods = queue_methods,
    .tp_members = queue_members,
};
