/* NumPy arrays over the core's aligned buffers. */
#ifndef SDBS_BINDING_ARRAY_H
#define SDBS_BINDING_ARRAY_H

#include "binding/runtime.h"

#include "core/base/buffers.h"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "sdbs needs a 64-bit platform");

/* NumPy 1's headers know the size only as a field. */
#if NPY_ABI_VERSION < 0x02000000
#define PyDataType_ELSIZE(dtype) ((dtype)->elsize)
#endif

/* Whether values of this type are nothing but their bytes. */
static inline bool sdbs_is_plain(PyArray_Descr *dtype) {
    return !PyDataType_REFCHK(dtype);
}

/* A C-ordered array that owns `buffer`, which is freed on failure too. `dtype` is borrowed. */
PyObject *sdbs_array_adopt(void *buffer, PyArray_Descr *dtype, int axes, const npy_intp *shape);

/* The same over a new buffer, which is not initialised. `pool` may be NULL. */
PyObject *sdbs_array_new(sdbs_buffers *pool, PyArray_Descr *dtype, int axes, const npy_intp *shape);

/* The buffer that an array from these two is the whole of, or NULL for any other object. */
void *sdbs_array_buffer(PyObject *array);

/* For "O&": borrows the pool of a _core.Buffers. */
int sdbs_parse_buffers(PyObject *value, void *pool);

PyObject *sdbs_array_copy(PyArrayObject *array);

#endif
