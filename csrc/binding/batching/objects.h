/* The Python objects around the core's scheduler, queues and tasks.
 *
 * Threads share only a task's atomics and, in its critical section, its `queue` and `exception`.
 * Until it is answered, the core holds a task, the task its queue, and the queue its scheduler. */
#ifndef SDBS_BINDING_BATCHING_OBJECTS_H
#define SDBS_BINDING_BATCHING_OBJECTS_H

#include "binding/collate.h"

#include <stdatomic.h>

#include "core/scheduler/scheduler.h"

#define PADDABLE_KINDS 16

typedef struct SchedulerObject {
    PyObject_HEAD
    sdbs_scheduler *core;
    PyObject *pending;          /* returns a float, negative to skip the sample; or NULL */
    PyObject *clock;            /* returns a finite float; or NULL */
    atomic_ulong device_holder; /* a thread's identifier, or 0 */
    PyObject *weak_references;
} SchedulerObject;

typedef struct QueueObject {
    PyObject_HEAD
    sdbs_queue *core;
    SchedulerObject *scheduler;
    PyObject *functions;      /* a tuple: the one function, or the replicas */
    PyObject *length;         /* a function of an example, or NULL */
    sdbs_collation collation; /* owns its members */
    int64_t *batch_sizes;
    _Atomic uint64_t paddable_kinds[PADDABLE_KINDS]; /* some that have passed sdbs_check_pad */
    PyObject *weak_references;
} QueueObject;

typedef struct TaskObject {
    PyObject_HEAD
    sdbs_task *core;
    /* These five are dropped with the answer. */
    QueueObject *queue;
    PyObject *input;    /* the one argument, or a tuple of several */
    PyObject *future;   /* NULL if the caller blocks */
    PyObject *loop;     /* the future's, if that is asyncio's */
    PyObject *listener; /* takes the rows of a stream; or NULL */

    PyObject *result; /* while a split task runs, a list with a place for each piece */
    PyObject *exception;
    PyObject *traceback; /* as it was raised: a batch's callers share the exception */
    bool several_arguments;
    bool many;
    bool regular;             /* it has many rows, all in plain arrays and tensors */
    atomic_bool claimed;      /* its concurrent future has been told that it runs or never will */
    atomic_bool holds_device; /* its caller waits for it while holding the device */
    atomic_int wants_device;  /* threads that run it and wait for the device */
} TaskObject;

extern PyTypeObject sdbs_scheduler_type, sdbs_device_type, sdbs_queue_type, sdbs_task_type;
extern const sdbs_queue_host sdbs_python_queue_host;

/* Waits for `news`, and raises if the wait fails. */
int sdbs_task_object_await(TaskObject *task, QueueObject *queue, sdbs_news news);
/* Keeps any exception that is set. */
void sdbs_task_object_cancel(TaskObject *task);
/* Returns the result of an answered task, or raises its exception. Works once. */
PyObject *sdbs_task_object_outcome(TaskObject *task);
/* How a task holds its caller's arguments. A caller that goes on may reuse its buffers. */
typedef enum sdbs_input_form {
    SDBS_BORROWED_EXAMPLE,
    SDBS_COPIED_EXAMPLE,
    SDBS_COPIED_ROWS
} sdbs_input_form;
/* A task for a call whose first three arguments are its example, timeout and priority. `listener`
 * may be None. */
TaskObject *sdbs_task_object_new(QueueObject *queue, PyObject *const *given, sdbs_input_form form,
                                 PyObject *listener);
/* Pads all the rows of a task to one shape, as a single batch of them would be. */
int sdbs_task_object_pad_whole(TaskObject *task, Py_ssize_t rows);
/* The host's `start` and `answer`. */
bool sdbs_task_object_start(const sdbs_piece *piece);
void sdbs_task_object_answer(sdbs_task *tasks);

/* Runs the generator that a batch of streams returned, and hands out the rows of each step. */
int sdbs_stream_steps(PyObject *steps, sdbs_piece *pieces, int64_t count, int64_t rows);

/* What Queue.stats returns. */
PyObject *sdbs_queue_object_stats(QueueObject *queue, PyObject *ignored);

/* A collation's `foreign` hook. One for a `single_pad` serves only one batch. */
PyObject *sdbs_tensor_stacker(bool single_pad);
/* The pieces whose function this thread is in. Returns their count. */
int64_t sdbs_running_pieces(sdbs_piece **pieces);

bool sdbs_holds_device(const SchedulerObject *scheduler);
/* Raises for a task that needs the device while its caller holds it. Returns NULL. */
PyObject *sdbs_device_deadlock(void);

#endif
