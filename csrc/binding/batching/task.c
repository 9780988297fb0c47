/* A task's caller: a thread that blocks, a concurrent future, or a coroutine's future. */
#include "binding/batching/objects.h"

#include "binding/module.h"

static struct {
    PyObject *cancel, *cancelled, *done, *set_result, *set_exception, *claim, *call_soon;
} names;
static PyObject *resolve_in_loop;

/* 1 or 0. A failure, which no caller could be told of, is reported and counts as 0. */
static int ask(PyObject *future, PyObject *method, PyObject *argument) {
    PyObject *answer = argument ? PyObject_CallMethodOneArg(future, method, argument)
                                : PyObject_CallMethodNoArgs(future, method);
    if (!answer)
        PyErr_WriteUnraisable(future);
    int yes = answer == Py_True;
    Py_XDECREF(answer);
    return yes;
}

bool sdbs_task_object_start(const sdbs_piece *piece) {
    TaskObject *task = piece->task->handle;
    if (!task->future)
        return true;
    /* A future that runs cannot be cancelled, so that of a split task waits for its last piece. */
    if (task->loop || !piece->taken_last)
        return !ask(task->future, names.cancelled, NULL);
    task->claimed = true;
    return ask(task->future, names.claim, NULL);
}

static void keep_exception(TaskObject *task) {
    Py_XSETREF(task->exception, sdbs_take_exception());
    Py_XSETREF(task->traceback, PyException_GetTraceback(task->exception));
}

static void rejoin(TaskObject *task) {
    static PyObject *join;
    Py_SETREF(task->result, sdbs_import(&join, "sdbs._batching.tensors", "rejoin")
                                ? PyObject_CallOneArg(join, task->result)
                                : NULL);
    if (!task->result)
        keep_exception(task);
}

static void explain(TaskObject *task, sdbs_code code, const char *message) {
    sdbs_error error = {0};
    sdbs_fail(&error, code, "%s", message);
    sdbs_raise(&error);
    keep_exception(task);
}

/* An asyncio future refuses a StopIteration, and its coroutine would then wait for ever. */
static void disguise_stop_iteration(TaskObject *task) {
    PyObject *stop = Py_NewRef(task->exception);
    PyErr_SetString(PyExc_RuntimeError, "the batched function raised StopIteration");
    keep_exception(task);
    PyException_SetCause(task->exception, stop);
}

/* Leaves the task with a result or an exception; with neither if it has a future to cancel. */
static void conclude(TaskObject *task) {
    sdbs_outcome outcome = task->core->outcome;
    if (outcome != SDBS_TASK_COMPLETED)
        Py_CLEAR(task->result);
    if (outcome == SDBS_TASK_COMPLETED && task->core->piece_count > 1)
        rejoin(task);
    else if (outcome == SDBS_TASK_EXPIRED)
        explain(task, SDBS_TIMED_OUT, "the task had not started when its timeout passed");
    else if (outcome == SDBS_TASK_REJECTED)
        explain(task, SDBS_CLOSED, "the queue was closed while the task waited for room");
    else if (outcome == SDBS_TASK_CANCELLED && !task->future)
        explain(task, SDBS_CLOSED, "the interpreter is exiting");
    if (task->loop && task->exception &&
        PyErr_GivenExceptionMatches(task->exception, PyExc_StopIteration))
        disguise_stop_iteration(task);
}

static void resolve_concurrent(TaskObject *task) {
    if (!task->result && !task->exception)
        ask(task->future, names.cancel, NULL);
    /* Claiming a cancelled future is what wakes concurrent.futures.wait. */
    if (!task->claimed && !ask(task->future, names.claim, NULL))
        return;
    if (task->result)
        ask(task->future, names.set_result, task->result);
    else if (task->exception)
        ask(task->future, names.set_exception, task->exception);
}

/* Runs in an event loop. `answers` holds a future, a method's name and its argument, in turns. */
static PyObject *resolve_all(PyObject *Py_UNUSED(self), PyObject *answers) {
    for (Py_ssize_t i = 0; i + 2 < PyList_GET_SIZE(answers); i += 3) {
        PyObject **answer = PySequence_Fast_ITEMS(answers) + i;
        if (!ask(answer[0], names.done, NULL))
            ask(answer[0], answer[1], answer[2]);
    }
    Py_RETURN_NONE;
}

static void let_go(TaskObject *task) {
    if (task->future) {
        Py_CLEAR(task->result);
        Py_CLEAR(task->exception);
        Py_CLEAR(task->traceback);
    }
    Py_CLEAR(task->future);
    Py_CLEAR(task->loop);
    Py_CLEAR(task->listener);
    Py_CLEAR(task->input);
}

/* Wakes the loop of `first` once, for all its tasks from there on. */
static void resolve_loop(sdbs_task *first) {
    PyObject *loop = Py_NewRef(((TaskObject *)first->handle)->loop);
    PyObject *answers = PyList_New(0);
    for (sdbs_task *core = first; core; core = core->next) {
        TaskObject *task = core->handle;
        if (task->loop != loop)
            continue;
        PyObject *value = task->result ? task->result : task->exception;
        PyObject *method = task->result ? names.set_result : names.set_exception;
        if (!value)
            method = names.cancel;
        /* A coroutine that cancelled its own task needs no word of it. */
        if (answers && (value || !ask(task->future, names.done, NULL)) &&
            (PyList_Append(answers, task->future) < 0 || PyList_Append(answers, method) < 0 ||
             PyList_Append(answers, value ? value : Py_None) < 0))
            Py_CLEAR(answers);
        let_go(task);
    }
    if (answers && PyList_GET_SIZE(answers))
        Py_XDECREF(
            PyObject_CallMethodObjArgs(loop, names.call_soon, resolve_in_loop, answers, NULL));
    /* A closed loop raises this, and has nobody left to tell. */
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_RuntimeError))
        PyErr_Clear();
    else if (PyErr_Occurred())
        PyErr_WriteUnraisable(loop);
    Py_XDECREF(answers);
    Py_DECREF(loop);
}

void sdbs_task_object_answer(sdbs_task *tasks) {
    for (sdbs_task *core = tasks; core; core = core->next)
        conclude(core->handle);
    /* Loops first: a concurrent future runs its callbacks here, for as long as they like. */
    for (sdbs_task *core = tasks; core; core = core->next) {
        if (((TaskObject *)core->handle)->loop)
            resolve_loop(core);
    }
    for (sdbs_task *core = tasks; core; core = core->next) {
        TaskObject *task = core->handle;
        QueueObject *queue = task->queue;
        Py_BEGIN_CRITICAL_SECTION(task);
        task->queue = NULL;
        Py_END_CRITICAL_SECTION();
        if (task->future)
            resolve_concurrent(task);
        let_go(task);
        Py_DECREF(queue);
        Py_DECREF(task);
    }
}

PyObject *sdbs_task_object_outcome(TaskObject *task) {
    PyObject *result = task->result;
    if (task->exception)
        PyErr_Restore(Py_NewRef(Py_TYPE(task->exception)), task->exception, task->traceback);
    task->result = task->exception = task->traceback = NULL;
    return result;
}

int sdbs_task_object_await(TaskObject *task, QueueObject *queue, sdbs_news news) {
    sdbs_error error = {0};
    if (sdbs_queue_await(queue->core, task->core, news, &error)) {
        sdbs_raise(&error);
        return -1;
    }
    sdbs_host_enter();
    return 0;
}

/* A new reference, or NULL once the task has been answered. */
static QueueObject *queue_of(TaskObject *task) {
    QueueObject *queue;
    Py_BEGIN_CRITICAL_SECTION(task);
    queue = (QueueObject *)Py_XNewRef(task->queue);
    Py_END_CRITICAL_SECTION();
    return queue;
}

void sdbs_task_object_cancel(TaskObject *task) {
    QueueObject *queue = queue_of(task);
    if (!queue)
        return;
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    sdbs_queue_cancel(queue->core, task->core);
    sdbs_host_enter();
    Py_DECREF(queue);
    PyErr_Restore(type, exception, traceback);
}

static PyObject *task_cancel(TaskObject *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_task_object_cancel(self);
    Py_RETURN_NONE;
}

/* As a concurrent future's done-callback: one that is done before its answer was cancelled. */
static PyObject *task_call(TaskObject *self, PyObject *Py_UNUSED(arguments),
                           PyObject *Py_UNUSED(keywords)) {
    return task_cancel(self, NULL);
}

static int await_with_device(TaskObject *task, QueueObject *queue) {
    /* Set before looking, as is `wants_device`, so that one of the two sides sees the other. */
    task->holds_device = true;
    int status = -1;
    if (task->wants_device)
        sdbs_device_deadlock();
    else
        status = sdbs_task_object_await(task, queue, SDBS_TASK_ANSWERED);
    task->holds_device = false;
    return status;
}

/* Waits only on a thread that could be in the task's way. Any other can wait on the future. */
static PyObject *task_wait(TaskObject *self, PyObject *Py_UNUSED(ignored)) {
    QueueObject *queue = queue_of(self);
    if (!queue)
        Py_RETURN_NONE;
    const sdbs_scheduler *scheduler = queue->scheduler->core;
    int status = 0;
    if (sdbs_holds_device(queue->scheduler))
        status = await_with_device(self, queue);
    else if (sdbs_scheduler_is_current(scheduler) || sdbs_threads_inherited(&scheduler->threads))
        status = sdbs_task_object_await(self, queue, SDBS_TASK_ANSWERED);
    Py_DECREF(queue);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *task_wait_elsewhere(TaskObject *self, PyObject *Py_UNUSED(ignored)) {
    sdbs_error error = {0};
    QueueObject *queue = queue_of(self);
    if (queue)
        sdbs_queue_await_elsewhere(queue->core, self->core, &error);
    Py_XDECREF(queue);
    return error.code ? sdbs_raise(&error) : Py_NewRef(Py_None);
}

static void task_dealloc(TaskObject *self) {
    let_go(self);
    Py_XDECREF(self->result);
    Py_XDECREF(self->exception);
    Py_XDECREF(self->traceback);
    Py_XDECREF(self->queue);
    if (self->core)
        sdbs_task_release(self->core);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef task_methods[] = {
    {"cancel", SDBS_METHOD(task_cancel), METH_NOARGS, NULL},
    {"wait", SDBS_METHOD(task_wait), METH_NOARGS, NULL},
    {"wait_elsewhere", SDBS_METHOD(task_wait_elsewhere), METH_NOARGS, NULL},
    {0},
};

PyTypeObject sdbs_task_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Task",
    .tp_basicsize = sizeof(TaskObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)task_dealloc,
    .tp_call = (ternaryfunc)task_call,
    .tp_methods = task_methods,
};

static bool intern(PyObject **name, const char *text) {
    return (*name = PyUnicode_InternFromString(text)) != NULL;
}

int sdbs_add_batching(PyObject *module) {
    static PyMethodDef resolver = {"resolve_all", resolve_all, METH_O, NULL};
    resolve_in_loop = PyCFunction_New(&resolver, module);
    bool ready = resolve_in_loop && intern(&names.cancel, "cancel") &&
                 intern(&names.cancelled, "cancelled") && intern(&names.done, "done") &&
                 intern(&names.set_result, "set_result") &&
                 intern(&names.set_exception, "set_exception") &&
                 intern(&names.claim, "set_running_or_notify_cancel") &&
                 intern(&names.call_soon, "call_soon_threadsafe");
    return !ready || PyModule_AddType(module, &sdbs_scheduler_type) ||
                   PyModule_AddType(module, &sdbs_device_type) ||
                   PyModule_AddType(module, &sdbs_queue_type) ||
                   PyModule_AddType(module, &sdbs_task_type)
               ? -1
               : 0;
}
