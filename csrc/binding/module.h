/* The parts of sdbs._core. Each adds its types and functions, and returns 0 or -1. */
#ifndef SDBS_BINDING_MODULE_H
#define SDBS_BINDING_MODULE_H

#include "binding/runtime.h"

int sdbs_add_buffers(PyObject *module);
int sdbs_add_table(PyObject *module);
int sdbs_add_threads(PyObject *module);
int sdbs_add_plan(PyObject *module);
int sdbs_add_pass(PyObject *module);
int sdbs_add_limiter(PyObject *module);
int sdbs_add_element_functions(PyObject *module);

int sdbs_message_init(PyObject *module);
int sdbs_cache_store_init(PyObject *module);
int sdbs_add_batching(PyObject *module);
int sdbs_service_init(PyObject *module);

int sdbs_framer_init(PyObject *module);
int sdbs_examples_init(PyObject *module);
int sdbs_add_images(PyObject *module);
int sdbs_add_files(PyObject *module);

#endif
