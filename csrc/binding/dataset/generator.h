/* The generator that a `random_map` function is given. */
#ifndef SDBS_BINDING_DATASET_GENERATOR_H
#define SDBS_BINDING_DATASET_GENERATOR_H

#include "binding/runtime.h"

/* function(element, generator), where the generator draws as sdbs._random.generator(key) does. */
PyObject *sdbs_call_with_generator(PyObject *function, PyObject *element, uint64_t key);

#endif
