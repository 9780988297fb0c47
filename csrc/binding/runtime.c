#include "binding/runtime.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/lock.h"
#include "core/base/process.h"
#include "core/base/wait.h"
#include "core/scheduler/threads.h"

/* How long exit waits for users' functions, before it raises SystemExit in them and again after.
 * Those still running then fare as daemon threads do. */
#define EXIT_GRACE SDBS_SECOND

/* Set while this thread is outside, if it has a thread state at all. */
static _Thread_local PyThreadState *parked;
/* Whether this scheduler thread has made its thread state. */
static _Thread_local bool attached;

static atomic_bool exiting;
static atomic_int scheduler_threads_inside;
static pthread_mutex_t exit_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t all_outside;
/* The process generation of each attached scheduler thread, by its identifier. */
static PyObject *attached_threads;

bool sdbs_exiting(void) {
    return atomic_load_explicit(&exiting, memory_order_relaxed);
}

static void count_outside(void) {
    if (--scheduler_threads_inside == 0 && exiting) {
        sdbs_lock(&exit_lock);
        pthread_cond_broadcast(&all_outside);
        sdbs_unlock(&exit_lock);
    }
}

/* Without the memory for this, exit only cannot stop the thread. */
static void note_attached(bool now) {
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    PyObject *generation = PyLong_FromUnsignedLong(sdbs_generation());
    if (!thread || !generation ||
        (now ? PyDict_SetItem(attached_threads, thread, generation)
             : PyDict_DelItem(attached_threads, thread)) < 0)
        PyErr_Clear();
    Py_XDECREF(thread);
    Py_XDECREF(generation);
}

static void enter(void) {
    bool scheduler_thread = sdbs_threads_current() != NULL;
    if (!parked && (attached || !scheduler_thread))
        return;
    if (scheduler_thread) {
        scheduler_threads_inside++;
        if (exiting) {
            count_outside();
            for (;;)
                pause();
        }
    }
    if (parked) {
        PyThreadState *state = parked;
        parked = NULL;
        PyEval_RestoreThread(state);
    } else {
        (void)PyGILState_Ensure();
        attached = true;
        note_attached(true);
    }
}

static void leave(void) {
    bool scheduler_thread = sdbs_threads_current() != NULL;
    if (parked || (scheduler_thread && !attached))
        return;
    parked = PyEval_SaveThread();
    if (scheduler_thread)
        count_outside();
}

static void thread_done(void) {
    if (!attached || exiting)
        return;
    enter();
    note_attached(false);
    PyGILState_Release(PyGILState_UNLOCKED);
    attached = false;
    count_outside();
}

static void release(void *handle) {
    Py_DECREF((PyObject *)handle);
}

/* Python runs signal handlers only on the main thread. */
static bool may_handle_signals(void) {
#ifdef __linux__
    return syscall(SYS_gettid) == getpid();
#else
    return true;
#endif
}

static sdbs_code interrupted(sdbs_error *error) {
    if (sdbs_threads_current())
        return SDBS_OK;
    if (exiting)
        return sdbs_fail(error, SDBS_CLOSED, "the interpreter is exiting");
    /* Hundreds of callers that took the GIL to ask would slow the function that they wait for. */
    if (!may_handle_signals())
        return SDBS_OK;
    enter();
    sdbs_code code = PyErr_CheckSignals() ? sdbs_catch(error) : SDBS_OK;
    leave();
    return code;
}

static bool await_all_outside(void) {
    leave();
    int64_t deadline = sdbs_now() + EXIT_GRACE;
    sdbs_lock(&exit_lock);
    while (scheduler_threads_inside && sdbs_now() < deadline)
        sdbs_sleep(&all_outside, &exit_lock, deadline);
    sdbs_unlock(&exit_lock);
    enter();
    return !scheduler_threads_inside;
}

/* Python ends a thread that retakes the GIL too late with pthread_exit, which aborts the process
 * if C++ such as PyTorch's is on the stack. So functions that still run are unwound first. */
static PyObject *begin_exit(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(ignored)) {
    exiting = true;
    if (await_all_outside())
        Py_RETURN_NONE;
    PyObject *threads = PyDict_Copy(attached_threads), *thread, *generation;
    if (!threads)
        return NULL;
    for (Py_ssize_t place = 0; PyDict_Next(threads, &place, &thread, &generation);) {
        if (PyLong_AsUnsignedLong(generation) == sdbs_generation())
            PyThreadState_SetAsyncExc(PyLong_AsUnsignedLong(thread), PyExc_SystemExit);
    }
    Py_DECREF(threads);
    await_all_outside();
    Py_RETURN_NONE;
}

static void forget_other_threads(void) {
    scheduler_threads_inside = attached && !parked;
}

PyObject *sdbs_take_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

sdbs_code sdbs_catch(sdbs_error *error) {
    return sdbs_fail_host(error, sdbs_take_exception());
}

PyObject *sdbs_import(PyObject **kept, const char *module, const char *name) {
    PyObject *attribute = __atomic_load_n(kept, __ATOMIC_ACQUIRE);
    if (attribute)
        return attribute;
    PyObject *imported = PyImport_ImportModule(module);
    attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
    Py_XDECREF(imported);
    /* Threads that race here keep the same object. */
    if (attribute)
        __atomic_store_n(kept, attribute, __ATOMIC_RELEASE);
    return attribute;
}

static PyObject *exception_type(sdbs_code code) {
    static const char *const names[SDBS_HOST] = {
        [SDBS_CLOSED] = "ClosedError",       [SDBS_QUEUE_FULL] = "QueueFullError",
        [SDBS_UNSHARDABLE] = "ShardError",   [SDBS_CACHE_FULL] = "CacheFullError",
        [SDBS_CORRUPT] = "CorruptDataError", [SDBS_ABORTED] = "AbortedError",
        [SDBS_SERVICE] = "ServiceError",     [SDBS_FILE_CHANGED] = "FileChangedError",
    };
    static PyObject *types[SDBS_HOST];
    switch (code) {
    case SDBS_NO_MEMORY:
        return PyExc_MemoryError;
    case SDBS_INVALID:
        return PyExc_ValueError;
    case SDBS_WRONG_TYPE:
        return PyExc_TypeError;
    case SDBS_SYSTEM:
        return PyExc_OSError;
    case SDBS_TIMED_OUT:
        return PyExc_TimeoutError;
    case SDBS_DEADLOCK:
        return PyExc_RuntimeError;
    default:
        return code < SDBS_HOST && names[code]
                   ? sdbs_import(&types[code], "sdbs._errors", names[code])
                   : PyExc_SystemError;
    }
}

PyObject *sdbs_raise(sdbs_error *error) {
    enter();
    PyObject *cause = error->cause;
    if (cause) {
        error->cause = NULL;
        PyErr_Restore(Py_NewRef(Py_TYPE(cause)), cause, PyException_GetTraceback(cause));
    } else {
        PyObject *type = exception_type(error->code);
        /* "%s" replaces what is not UTF-8, such as a character that the message's end cut. */
        if (type && error->code == SDBS_SYSTEM) {
            /* Made now, or Python 3.10 would match it as OSError and not as its subclass. */
            PyObject *made = PyObject_CallFunction(
                type, "iN", error->system_errno,
                PyUnicode_FromFormat("%s: %s", error->message, strerror(error->system_errno)));
            if (made)
                PyErr_SetObject((PyObject *)Py_TYPE(made), made);
            Py_XDECREF(made);
        } else if (type) {
            PyErr_Format(type, "%s", error->message);
        }
    }
    sdbs_error_clear(error);
    return NULL;
}

int sdbs_runtime_init(PyObject *module) {
    static const sdbs_host host = {enter, leave, release, interrupted, thread_done};
    static PyMethodDef at_exit = {"begin_exit", begin_exit, METH_NOARGS, NULL};
    static PyObject *register_at_exit;
    sdbs_host_install(&host);
    sdbs_condition_init(&all_outside);
    pthread_atfork(NULL, NULL, forget_other_threads);
    attached_threads = PyDict_New();
    if (!attached_threads || !sdbs_import(&register_at_exit, "atexit", "register"))
        return -1;
    PyObject *registered =
        PyObject_CallFunction(register_at_exit, "N", PyCFunction_New(&at_exit, module));
    Py_XDECREF(registered);
    return registered ? 0 : -1;
}
