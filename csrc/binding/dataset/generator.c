/* Making a NumPy Generator takes some 10 microseconds, so each thread keeps one and seeds it anew
 * for every row. If the function holds on to it or to any part of it, the thread makes another. */
#include "binding/dataset/generator.h"

#include <numpy/random/bitgen.h>

typedef unsigned __int128 uint128;

/* PCG's multiplier, and the constant that sdbs/_random.py makes a stream of a key with. */
#define MULTIPLIER ((uint128)0x2360ED051FC65DA4U << 64U | 0x4385DF649FCCF645U)
#define STREAM 0x9E3779B97F4A7C15U

/* NumPy's private state of a PCG64. A generator is reused only if it turns out to look like this.
 */
typedef struct numpy_state {
    void *position; /* two 128-bit numbers: the state, and the increment */
    int has_spare;
    uint32_t spare;
} numpy_state;

enum { GENERATOR, BITS, SEED, PARTS };

typedef struct kept_generator {
    PyObject *parts[PARTS];       /* NULL while it has none */
    Py_ssize_t references[PARTS]; /* when nobody else holds them */
    numpy_state *state;           /* NULL if it cannot be seeded from here */
    bool in_use;                  /* a function may run another pipeline on this thread */
    PyObject *key_name, *children_name;
} kept_generator;

static void seeded_position(uint64_t key, uint128 position[2]) {
    uint128 seed = (uint128)key << 64U | key;
    uint128 increment = ((uint128)(key ^ STREAM) << 64U | key) << 1U | 1U;
    position[0] = (increment + seed) * MULTIPLIER + increment;
    position[1] = increment;
}

static void forget(kept_generator *self) {
    self->state = NULL;
    for (int i = 0; i < PARTS; i++)
        Py_CLEAR(self->parts[i]);
}

static void free_kept(PyObject *capsule) {
    kept_generator *self = PyCapsule_GetPointer(capsule, NULL);
    forget(self);
    Py_XDECREF(self->key_name);
    Py_XDECREF(self->children_name);
    PyMem_Free(self);
}

static kept_generator *add_kept(PyObject *owned, PyObject *key) {
    kept_generator *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return (void *)PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(self, NULL, free_kept);
    if (!capsule) {
        PyMem_Free(self);
        return NULL;
    }
    bool added = (self->key_name = PyUnicode_InternFromString("_key")) &&
                 (self->children_name = PyUnicode_InternFromString("_children")) &&
                 PyDict_SetItem(owned, key, capsule) == 0;
    Py_DECREF(capsule);
    return added ? self : NULL;
}

/* It lives in the thread's state, under any key that is ours, so Python frees it with the thread.
 */
static kept_generator *of_this_thread(PyObject *key) {
    PyObject *owned = PyThreadState_GetDict();
    if (!owned)
        return (void *)PyErr_NoMemory();
    PyObject *capsule = PyDict_GetItemWithError(owned, key);
    if (capsule)
        return PyCapsule_GetPointer(capsule, NULL);
    return PyErr_Occurred() ? NULL : add_kept(owned, key);
}

static int make(kept_generator *self, PyObject *maker, uint64_t key) {
    PyObject **parts = self->parts, *capsule = NULL;
    if (!(parts[GENERATOR] = PyObject_CallFunction(maker, "K", (unsigned long long)key)) ||
        !(parts[BITS] = PyObject_GetAttrString(parts[GENERATOR], "bit_generator")) ||
        !(parts[SEED] = PyObject_GetAttrString(parts[BITS], "seed_seq")) ||
        !(capsule = PyObject_GetAttrString(parts[BITS], "capsule")))
        return -1;
    const bitgen_t *bits = PyCapsule_GetPointer(capsule, "BitGenerator");
    Py_DECREF(capsule);
    if (!bits)
        return -1;
    uint128 expected[2];
    seeded_position(key, expected);
    numpy_state *state = bits->state;
    /* NumPy keeps the position inside the object, which makes it safe to look at. */
    uintptr_t offset = (uintptr_t)state->position - (uintptr_t)parts[BITS];
    if (offset <= (size_t)Py_TYPE(parts[BITS])->tp_basicsize - sizeof expected &&
        memcmp(state->position, expected, sizeof expected) == 0 && !state->has_spare)
        self->state = state;
    for (int i = 0; i < PARTS; i++)
        self->references[i] = Py_REFCNT(parts[i]);
    return 0;
}

static int seed(kept_generator *self, uint64_t key) {
    uint128 position[2];
    seeded_position(key, position);
    memcpy(self->state->position, position, sizeof position);
    self->state->has_spare = 0;
    self->state->spare = 0;
    PyObject *number = PyLong_FromUnsignedLongLong(key);
    int status = number ? PyObject_SetAttr(self->parts[SEED], self->key_name, number) : -1;
    Py_XDECREF(number);
    return status < 0 ? -1 : PyObject_SetAttr(self->parts[SEED], self->children_name, Py_None);
}

static bool is_reusable(const kept_generator *self) {
    for (int i = 0; self->state && i < PARTS; i++) {
        if (Py_REFCNT(self->parts[i]) != self->references[i])
            return false;
    }
    return self->state != NULL;
}

PyObject *sdbs_call_with_generator(PyObject *function, PyObject *element, uint64_t key) {
    static PyObject *maker;
    kept_generator inner = {0};
    kept_generator *self =
        sdbs_import(&maker, "sdbs._random", "generator") ? of_this_thread(maker) : NULL;
    if (!self)
        return NULL;
    if (self->in_use)
        self = &inner;
    self->in_use = true;
    PyObject *result = NULL;
    if ((self->state ? seed(self, key) : make(self, maker, key)) == 0)
        result =
            PyObject_Vectorcall(function, (PyObject *[]){element, self->parts[GENERATOR]}, 2, NULL);
    if (!result || self == &inner || !is_reusable(self))
        forget(self);
    self->in_use = false;
    return result;
}
