/* Maps files, and describes those of `from_tokens` to the core. */
#include "binding/sequences/sequences.h"

#include <sys/mman.h>

#include "core/sequences/token_files.h"

#define FILES_CAPSULE "sdbs.files"

static void unmap(PyObject *capsule) {
    munmap(PyCapsule_GetPointer(capsule, NULL), (size_t)PyCapsule_GetContext(capsule));
}

/* Python's own mmap keeps a file descriptor for each, and a corpus may be thousands of files. */
static PyObject *map_read_only(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int file;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "in", &file, &size))
        return NULL;
    if (size == 0)
        return PyArray_ZEROS(1, &size, NPY_UINT8, 0);
    void *data = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, file, 0);
    if (data == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *owner = PyCapsule_New(data, NULL, unmap);
    if (owner)
        PyCapsule_SetContext(owner, (void *)size); // NOLINT(performance-no-int-to-ptr)
    else
        munmap(data, (size_t)size);
    return sdbs_array_over(owner, data, size, NPY_UINT8);
}

static sdbs_bytes bytes_of(PyArrayObject *array) {
    return (sdbs_bytes){PyArray_DATA(array), (size_t)PyArray_NBYTES(array)};
}

static PyObject *describe_megatron(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    PyArrayObject *bytes;
    long long data_bytes;
    if (!PyArg_ParseTuple(arguments, "yO!L", &path, &PyArray_Type, &bytes, &data_bytes))
        return NULL;
    sdbs_megatron index;
    sdbs_error error = {0};
    if (sdbs_megatron_open(&index, path, bytes_of(bytes), data_bytes, &error))
        return sdbs_raise(&error);
    return Py_BuildValue("CiL", index.is_signed ? 'i' : 'u', index.item_bytes,
                         (long long)index.documents);
}

/* Adds (path, tokens, window, index or None, ends or None). */
static int add_file(sdbs_token_files *files, PyObject *description) {
    const char *path;
    PyArrayObject *tokens, *index, *ends;
    sdbs_token_file *file = &files->files[files->count];
    *file = (sdbs_token_file){.first = files->elements};
    if (!PyArg_ParseTuple(description, "yO!lOO", &path, &PyArray_Type, &tokens, &file->window,
                          &index, &ends))
        return -1;
    file->data = PyArray_DATA(tokens);
    file->tokens = PyArray_NBYTES(tokens) / files->item_bytes;
    sdbs_error error = {0};
    if (file->window > 0) {
        files->elements += file->tokens / file->window;
    } else if (PyArray_Check(ends)) {
        file->ends = PyArray_DATA(ends);
        files->elements += PyArray_NBYTES(ends) / 8;
    } else if (sdbs_megatron_open(&file->index, path,
                                  PyArray_Check(index) ? bytes_of(index) : (sdbs_bytes){0},
                                  PyArray_NBYTES(tokens), &error)) {
        sdbs_raise(&error);
        return -1;
    }
    files->elements += file->index.documents;
    files->count++;
    return 0;
}

static void free_files(PyObject *capsule) {
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
    PyMem_Free(PyCapsule_GetPointer(capsule, FILES_CAPSULE));
}

static PyObject *token_files(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *descriptions;
    int item_bytes, is_signed;
    if (!PyArg_ParseTuple(arguments, "O!ip", &PyTuple_Type, &descriptions, &item_bytes, &is_signed))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(descriptions);
    sdbs_token_files *files = PyMem_Malloc(sizeof *files + (size_t)count * sizeof *files->files);
    if (!files)
        return PyErr_NoMemory();
    *files = (sdbs_token_files){.item_bytes = item_bytes, .is_signed = is_signed};
    PyObject *capsule = PyCapsule_New(files, FILES_CAPSULE, free_files);
    if (!capsule) {
        PyMem_Free(files);
        return NULL;
    }
    PyCapsule_SetContext(capsule, Py_NewRef(descriptions)); /* which hold the mappings */
    for (Py_ssize_t i = 0; capsule && i < count; i++) {
        if (add_file(files, PyTuple_GET_ITEM(descriptions, i)) < 0)
            Py_CLEAR(capsule);
    }
    return capsule;
}

int sdbs_add_token_files(PyObject *module) {
    static PyMethodDef functions[] = {{"map_read_only", map_read_only, METH_VARARGS, NULL},
                                      {"describe_megatron", describe_megatron, METH_VARARGS, NULL},
                                      {"token_files", token_files, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions);
}
