/* open_records: the core's reader of indexed files, with a Python object as its host.
 *
 * That object is a RecordHost of sdbs/_files/records.py. */
#include "core/files/records.h"

#include "binding/files/files.h"

/* The core's `host` is a tuple of what it points into. */
enum { HOST, SCAN_JSON, KEY_NAME, FILES, SUFFIXES, SUFFIX_TABLE };

static PyObject *host_object(void *kept) {
    return PyTuple_GET_ITEM((PyObject *)kept, HOST);
}

static PyObject *ranges_of(const sdbs_extent *extents, int64_t count) {
    PyObject *ranges = PyList_New(count);
    for (int64_t i = 0; ranges && i < count; i++) {
        long long start = extents[i].offset;
        PyObject *range = Py_BuildValue("LL", start, start + extents[i].size);
        if (range)
            PyList_SET_ITEM(ranges, i, range);
        else
            Py_CLEAR(ranges);
    }
    return ranges;
}

static bool point_into(sdbs_extent *extents, int64_t count, PyObject *views) {
    bool good = PyTuple_Check(views) && PyTuple_GET_SIZE(views) == count;
    for (int64_t i = 0; good && i < count; i++) {
        PyObject *view = PyTuple_GET_ITEM(views, i);
        good = PyMemoryView_Check(view) && PyMemoryView_GET_BUFFER(view)->len == extents[i].size;
        if (good)
            extents[i].data = PyMemoryView_GET_BUFFER(view)->buf;
    }
    if (!good)
        PyErr_SetString(PyExc_ValueError, "fetch must give a memoryview of each range");
    return good;
}

static sdbs_code fetch(void *host, int64_t file, sdbs_extent *extents, int64_t count, void **handle,
                       sdbs_error *error) {
    *handle = PyObject_CallMethod(host_object(host), "fetch", "LN", (long long)file,
                                  ranges_of(extents, count));
    return *handle && point_into(extents, count, *handle) ? SDBS_OK : sdbs_catch(error);
}

static sdbs_code reindex(void *host, int64_t file, sdbs_index *damaged, sdbs_index **index,
                         sdbs_error *error) {
    PyObject *made = PyObject_CallMethod(host_object(host), "reindex", "L", (long long)file);
    *index = made ? sdbs_index_of(made) : NULL;
    Py_XDECREF(made);
    if (!*index)
        return sdbs_catch(error);
    return (*index)->summary.records == damaged->summary.records
               ? SDBS_OK
               : sdbs_fail(error, SDBS_CORRUPT, "a new index has another number of records");
}

static sdbs_code warn(void *host, sdbs_error *error) {
    return sdbs_warn_of_rereading(host_object(host), error);
}

static PyObject *room_for(sdbs_value *value) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, value->size);
    if (bytes)
        value->data = (uint8_t *)PyBytes_AS_STRING(bytes);
    return bytes;
}

/* Takes over `name` and `value`, which may be NULL. */
static bool put(PyObject *sample, PyObject *name, PyObject *value) {
    bool done = name && value && PyDict_SetDefault(sample, name, value);
    Py_XDECREF(name);
    Py_XDECREF(value);
    return done;
}

static sdbs_code prepare(const sdbs_records *records, sdbs_reading *reading, int64_t record,
                         void **handle, sdbs_error *error) {
    const sdbs_record *found = &reading->records[record];
    sdbs_value *values = &reading->values[found->first_value];
    if (records->kind == SDBS_TFRECORDS)
        return (*handle = room_for(values)) ? SDBS_OK : sdbs_catch(error);
    PyObject *sample = PyDict_New(), *key_name = PyTuple_GET_ITEM(records->host, KEY_NAME);
    bool good = sample && put(sample, Py_NewRef(key_name), sdbs_tar_name(found->key));
    for (int64_t i = 0; good && i < found->value_count; i++) {
        PyObject *suffix = sdbs_tar_suffix(values[i].member.suffix);
        good = put(sample, suffix, suffix ? room_for(&values[i]) : NULL);
    }
    if (good && PyDict_GET_SIZE(sample) == found->value_count + 1) {
        *handle = sample;
        return SDBS_OK;
    }
    Py_XDECREF(sample);
    if (!good)
        return sdbs_catch(error);
    char place[sizeof error->message];
    sdbs_records_place(records, reading, record, place, sizeof place);
    return sdbs_fail(error, SDBS_CORRUPT, "%s: a member repeats a suffix of its sample", place);
}

/* The value of a line that is JSON and nothing else; otherwise NULL, perhaps with an exception. */
static PyObject *plain_json(PyObject *scan, const sdbs_value *line) {
    PyObject *text = PyUnicode_DecodeUTF8((const char *)line->data, line->size, NULL);
    PyObject *result = text ? PyObject_CallFunction(scan, "Oi", text, 0) : NULL, *value = NULL;
    if (result && PyLong_AsSsize_t(PyTuple_GET_ITEM(result, 1)) == PyUnicode_GET_LENGTH(text))
        value = Py_NewRef(PyTuple_GET_ITEM(result, 0));
    Py_XDECREF(text);
    Py_XDECREF(result);
    return value;
}

static sdbs_code parse(const sdbs_records *records, const sdbs_reading *reading, int64_t record,
                       void **handle, sdbs_error *error) {
    const sdbs_value *line = &reading->values[reading->records[record].first_value];
    if (records->kind == SDBS_JSON_LINES) {
        if ((*handle = plain_json(PyTuple_GET_ITEM(records->host, SCAN_JSON), line)))
            return SDBS_OK;
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
            return sdbs_catch(error);
        PyErr_Clear();
    }
    char place[sizeof error->message];
    sdbs_records_place(records, reading, record, place, sizeof place);
    *handle = PyObject_CallMethod(host_object(records->host), "parse", "y#y", line->data,
                                  (Py_ssize_t)line->size, place);
    return *handle ? SDBS_OK : sdbs_catch(error);
}

static bool describe_file(sdbs_record_file *file, PyObject *description) {
    int access;
    long long size, modified;
    const char *path;
    PyObject *index;
    if (!PyTuple_Check(description))
        return PyErr_Format(PyExc_TypeError, "a file must be a tuple");
    if (!PyArg_ParseTuple(description, "yiyLLO", &file->name, &access, &path, &size, &modified,
                          &index))
        return false;
    file->access = (sdbs_access)access;
    file->local =
        (sdbs_local_file){.path = *path ? path : NULL, .size = size, .modified = modified};
    file->index = sdbs_index_of(index);
    return file->index;
}

/* The suffixes as an array of sdbs_bytes, within a bytes object. */
static PyObject *suffix_table(PyObject *suffixes) {
    Py_ssize_t count = PyTuple_Check(suffixes) ? PyTuple_GET_SIZE(suffixes) : 0, size;
    PyObject *table = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(sdbs_bytes));
    for (Py_ssize_t i = 0; table && i < count; i++) {
        char *data;
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(suffixes, i), &data, &size) < 0)
            Py_CLEAR(table);
        else
            ((sdbs_bytes *)PyBytes_AS_STRING(table))[i] =
                (sdbs_bytes){(uint8_t *)data, (size_t)size};
    }
    return table;
}

static PyObject *open_records(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const sdbs_record_host calls = {fetch, reindex, warn, prepare, parse};
    PyObject *host, *files, *suffixes;
    int kind, is_utf8, threads;
    long long memory;
    if (!PyArg_ParseTuple(arguments, "OipO!OLi", &host, &kind, &is_utf8, &PyTuple_Type, &files,
                          &suffixes, &memory, &threads))
        return NULL;
    sdbs_keep_freed_memory();
    PyObject *table = suffix_table(suffixes);
    PyObject *scan = table ? PyObject_GetAttrString(host, "scan_json") : NULL;
    PyObject *kept =
        scan ? Py_BuildValue("OOsOOO", host, scan, "__key__", files, suffixes, table) : NULL;
    Py_XDECREF(table);
    Py_XDECREF(scan);
    if (!kept)
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(files);
    sdbs_records *records = malloc(sizeof *records);
    sdbs_record_file *described = calloc((size_t)count + 1, sizeof *described);
    bool good = (records && described) || PyErr_NoMemory();
    for (Py_ssize_t i = 0; good && i < count; i++)
        good = describe_file(&described[i], PyTuple_GET_ITEM(files, i));
    if (good && records) {
        *records = (sdbs_records){
            .kind = (sdbs_record_kind)kind,
            .is_utf8 = is_utf8,
            .suffixes = PyTuple_Check(suffixes) ? (sdbs_bytes *)PyBytes_AS_STRING(table) : NULL,
            .suffix_count = Py_SIZE(table) / (Py_ssize_t)sizeof(sdbs_bytes),
            .files = described,
            .file_count = count,
            .calls = &calls,
            .host = kept,
        };
        sdbs_error error = {0};
        if (!sdbs_records_start(records, memory, threads, &error))
            return sdbs_pool_capsule(&records->pool);
        sdbs_raise(&error);
    }
    free(described);
    free(records);
    Py_DECREF(kept);
    return NULL;
}

int sdbs_add_records(PyObject *module) {
    static PyMethodDef functions[] = {
        {"open_records", open_records, METH_VARARGS,
         "open_records(host, kind, is_utf8, files, suffixes, memory, threads, /)\n--\n\n"
         "A pool. Each file is (name, access, local path, size, time of modification, index)."},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
