/* Python as the core's host: the GIL, interrupts, exit, and errors in both directions.
 *
 * Release the GIL with sdbs_host_leave, never with Py_BEGIN_ALLOW_THREADS, and call
 * sdbs_host_enter after any core call that may have left. */
#ifndef SDBS_BINDING_RUNTIME_H
#define SDBS_BINDING_RUNTIME_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL sdbs_numpy_api
#ifndef SDBS_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <stdbool.h>
#include <stddef.h>

#include "core/base/error.h"
#include "core/base/host.h"

/* On free-threaded Python a critical section does for one object what the GIL does for all, and is
 * let go in the same places: whenever the thread leaves the host. */
#ifndef Py_BEGIN_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* For method tables, whose functions differ in signature. */
#define SDBS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

int sdbs_runtime_init(PyObject *module);

/* True once the interpreter has begun to exit. From then on a scheduler thread that enters sleeps
 * for good, and any other thread's wait fails with ClosedError. */
bool sdbs_exiting(void);

/* Enters, raises `error` and clears it. Returns NULL. */
PyObject *sdbs_raise(sdbs_error *error);

/* Takes the exception that is set, with its traceback. */
PyObject *sdbs_take_exception(void);

/* Moves the exception that is set into `error`. Returns SDBS_HOST. */
sdbs_code sdbs_catch(sdbs_error *error);

/* A borrowed attribute of a Python module, looked up once and kept in `*kept`. */
PyObject *sdbs_import(PyObject **kept, const char *module, const char *name);

#endif
