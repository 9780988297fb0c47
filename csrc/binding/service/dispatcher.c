/* sdbs._core.DispatcherState: the core's calls one for one, with tuples for its structures. The
 * caller has a lock around it. */
#include "binding/service/service.h"

#include "core/service/dispatcher.h"

typedef struct state_object {
    PyObject_HEAD
    sdbs_dispatcher *core;
} state_object;

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"worker_timeout", "client_timeout",  "gc_interval",
                            "gc_timeout",     "piece_time",      "piece_bytes",
                            "piece_count",    "broadcast_bytes", NULL};
    sdbs_dispatch_options options;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "LLLLLLLL", names, &options.worker_timeout,
            &options.client_timeout, &options.gc_interval, &options.gc_timeout, &options.piece_time,
            &options.piece_bytes, &options.piece_count, &options.broadcast_bytes))
        return NULL;
    state_object *self = (state_object *)type->tp_alloc(type, 0);
    if (self && !(self->core = sdbs_dispatcher_create(&options))) {
        Py_CLEAR(self);
        PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void destroy(state_object *self) {
    if (self->core)
        sdbs_dispatcher_free(self->core);
    Py_TYPE(self)->tp_free(self);
}

/* A method whose arguments are up to three integers, as `n`, and that returns `result`. */
#define METHOD(name, format, result)                                                               \
    static PyObject *name(state_object *self, PyObject *arguments) {                               \
        long long n[3] = {0};                                                                      \
        if (!PyArg_ParseTuple(arguments, format, &n[0], &n[1], &n[2]))                             \
            return NULL;                                                                           \
        return (result);                                                                           \
    }
#define ACTION(name, format, call) METHOD(name, format, ((call), Py_NewRef(Py_None)))

ACTION(tick, "L", sdbs_dispatcher_tick(self->core, n[0]))
ACTION(await_worker, "", sdbs_dispatcher_await_worker(self->core))
ACTION(worker_arrive, "LLL", sdbs_worker_arrive(self->core, n[0], n[1], n[2]))
ACTION(worker_beat, "LL", sdbs_worker_beat(self->core, n[0], n[1]))
ACTION(worker_depart, "LL", sdbs_worker_depart(self->core, n[0], n[1]))
ACTION(collect, "L", sdbs_iteration_collect(self->core, n[0]))
ACTION(client_beat, "L", sdbs_client_beat(self->core, n[0]))
ACTION(client_advance, "LL", sdbs_client_advance(self->core, n[0], n[1]))
ACTION(client_leave, "L", sdbs_client_leave(self->core, n[0]))
METHOD(task, "LL", PyLong_FromLongLong(sdbs_iteration_task(self->core, n[0], n[1])))
METHOD(client_join, "LLL", PyLong_FromLongLong(sdbs_client_join(self->core, n[0], n[1], n[2])))

static PyObject *worker_report(state_object *self, PyObject *arguments) {
    long long worker, incarnation, iteration, piece;
    int failed;
    sdbs_report report;
    if (!PyArg_ParseTuple(arguments, "LLLL(LLLp(LK))", &worker, &incarnation, &iteration, &piece,
                          &report.count, &report.bytes, &report.time, &failed, &report.mark.offset,
                          &report.mark.digest))
        return NULL;
    report.failed = failed;
    sdbs_worker_report(self->core, worker, incarnation, iteration, piece, &report);
    Py_RETURN_NONE;
}

static PyObject *open_iteration(state_object *self, PyObject *arguments) {
    sdbs_iteration_spec spec = {0};
    PyObject *homes;
    int sharing, local;
    if (!PyArg_ParseTuple(arguments, "LLLO!iLp", &spec.start, &spec.stop, &spec.split_size,
                          &PyTuple_Type, &homes, &sharing, &spec.consumers, &local))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(homes);
    if (spec.start < 0 || spec.split_size < 0 || spec.consumers < 1 || sharing < SDBS_PRIVATE ||
        sharing > SDBS_BROADCAST ||
        (count && (spec.split_size != 1 || spec.stop != spec.start + count)))
        return PyErr_Format(PyExc_ValueError, "not an iteration: %R", arguments);
    int64_t *workers = PyMem_New(int64_t, count);
    if (!workers)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        workers[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(homes, i));
    spec.homes = count ? workers : NULL;
    spec.sharing = (sdbs_sharing)sharing;
    spec.local = local;
    PyObject *id =
        PyErr_Occurred() ? NULL : PyLong_FromLongLong(sdbs_iteration_open(self->core, &spec));
    PyMem_Free(workers);
    return id;
}

static PyObject *describe_progress(sdbs_dispatcher *core, int64_t iteration) {
    sdbs_progress progress;
    if (!sdbs_iteration_progress(core, iteration, &progress))
        return PyErr_Format(PyExc_KeyError, "no iteration %lld", (long long)iteration);
    return Py_BuildValue("{sLsLsLsLsN}", "clients", progress.clients, "splits", progress.splits,
                         "pieces", progress.pieces, "elements", progress.elements, "finished",
                         PyBool_FromLong(progress.finished));
}

/* Steals `item`. Returns the list, or NULL having dropped it. */
static PyObject *with_item(PyObject *list, Py_ssize_t at, PyObject *item) {
    PyList_SET_ITEM(list, at, item);
    if (!item)
        Py_CLEAR(list);
    return list;
}

static PyObject *describe_view(sdbs_dispatcher *core, int64_t client) {
    sdbs_outlook view;
    if (!sdbs_client_view(core, client, &view))
        Py_RETURN_NONE;
    PyObject *tickets = PyList_New(view.ticket_count);
    for (int i = 0; tickets && i < view.ticket_count; i++) {
        const sdbs_ticket *ticket = &view.tickets[i];
        tickets =
            with_item(tickets, i,
                      Py_BuildValue("LLKLLL", ticket->piece, ticket->worker, ticket->incarnation,
                                    ticket->first, ticket->count, ticket->end));
    }
    return Py_BuildValue("Ni(LLLL)", tickets, (int)view.outcome, view.details[0], view.details[1],
                         view.details[2], view.details[3]);
}

METHOD(progress, "L", describe_progress(self->core, n[0]))
METHOD(client_view, "L", describe_view(self->core, n[0]))

static PyObject *describe_event(const sdbs_event *event) {
    const sdbs_order *order = &event->order;
    switch (event->kind) {
    case SDBS_EVENT_ORDER:
        return Py_BuildValue("sL(LLLLLLLL(LK))", "order", event->worker, event->iteration,
                             event->piece, order->task, order->turn, order->start, order->stop,
                             order->offset, order->count, order->mark.offset, order->mark.digest);
    case SDBS_EVENT_DROP:
        return Py_BuildValue("sLLL", "drop", event->worker, event->iteration, event->piece);
    case SDBS_EVENT_NEWS:
        return Py_BuildValue("sL", "news", event->client);
    case SDBS_EVENT_SILENT:
        return Py_BuildValue("sL", "silent", event->worker);
    case SDBS_EVENT_RELEASED:
        return Py_BuildValue("sL", "released", event->client);
    default:
        return Py_BuildValue("sLN", "collected", event->iteration,
                             PyBool_FromLong(event->finished));
    }
}

static PyObject *take_events(state_object *self, PyObject *Py_UNUSED(ignored)) {
    const sdbs_event *events;
    int64_t count;
    sdbs_error error = {0};
    if (sdbs_dispatcher_events(self->core, &events, &count, &error))
        return sdbs_raise(&error);
    PyObject *list = PyList_New(count);
    for (int64_t i = 0; list && i < count; i++)
        list = with_item(list, i, describe_event(&events[i]));
    return list;
}

#define LISTED(name) {#name, SDBS_METHOD(name), METH_VARARGS, NULL}

static PyTypeObject state_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "sdbs._core.DispatcherState",
    .tp_doc = "The dispatcher's state machine.",
    .tp_basicsize = sizeof(state_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = (PyMethodDef[]){LISTED(tick),
                                  LISTED(await_worker),
                                  LISTED(worker_arrive),
                                  LISTED(worker_beat),
                                  LISTED(worker_depart),
                                  LISTED(worker_report),
                                  LISTED(open_iteration),
                                  LISTED(collect),
                                  LISTED(progress),
                                  LISTED(task),
                                  LISTED(client_join),
                                  LISTED(client_beat),
                                  LISTED(client_advance),
                                  LISTED(client_leave),
                                  LISTED(client_view),
                                  {"take_events", SDBS_METHOD(take_events), METH_NOARGS, NULL},
                                  {0}},
};

int sdbs_dispatcher_type_init(PyObject *module) {
    return PyModule_AddType(module, &state_type);
}
