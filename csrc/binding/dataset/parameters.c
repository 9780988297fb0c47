#include "binding/dataset/parameters.h"

#include "binding/cache/store.h"
#include "binding/dataset/plan.h"
#include "binding/rows/columns.h"

static const char *const remainder_names[] = {"keep", "drop", "pad"};

int sdbs_find_name(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        if (strcmp(name, names[i]) == 0)
            return i;
    }
    PyErr_Format(PyExc_ValueError, "unknown name '%s'", name);
    return -1;
}

int sdbs_parse_shard(PyObject *tuple, void *out) {
    sdbs_shard *shard = out;
    const char *name;
    if (!PyArg_ParseTuple(tuple, "llslll", &shard->count, &shard->index, &name, &shard->offset,
                          &shard->unit, &shard->least))
        return 0;
    int remainder = sdbs_find_name(name, remainder_names, Py_ARRAY_LENGTH(remainder_names));
    shard->remainder = remainder < 0 ? SDBS_KEEP : (sdbs_remainder)remainder;
    return remainder >= 0;
}

PyObject *sdbs_build_shard(const sdbs_shard *shard) {
    return Py_BuildValue("llslll", shard->count, shard->index, remainder_names[shard->remainder],
                         shard->offset, shard->unit, shard->least);
}

static bool keep(sdbs_stage *stage, sdbs_release *release, void *thing) {
    return thing && (sdbs_keep(&stage->keeper, release, thing) || PyErr_NoMemory());
}

/* A memoryview keeps the object from being resized or closed while threads read it. */
static bool parse_memory(sdbs_stage *stage, PyObject *value, sdbs_memory *memory) {
    PyObject *view = PyMemoryView_FromObject(value);
    if (!keep(stage, sdbs_host_release, view))
        return false;
    const Py_buffer *buffer = PyMemoryView_GET_BUFFER(view);
    *memory = (sdbs_memory){buffer->buf, buffer->len};
    return PyBuffer_IsContiguous(buffer, 'C') ||
           PyErr_Format(PyExc_ValueError, "%s needs memory that is in one piece", stage->name);
}

static bool parse_table(sdbs_stage *stage, PyObject *value, sdbs_table **table) {
    *table = sdbs_table_of_columns(value, NULL);
    if (*table)
        (*table)->lasting = true;
    return keep(stage, sdbs_table_release, *table);
}

static bool parse_pointer(const char *name, PyObject *value, void **pointer) {
    char capsule_name[128];
    (void)snprintf(capsule_name, sizeof capsule_name, "sdbs.%s", name);
    return (*pointer = PyCapsule_GetPointer(value, capsule_name)) != NULL;
}

static bool parse_optional(sdbs_stage *stage, const sdbs_parameter *parameter, PyObject *value,
                           void *to) {
    switch (parameter->kind) {
    case SDBS_TEXT_PARAMETER:
        return PyArg_Parse(value, "s", to);
    case SDBS_MEMORY_PARAMETER:
        return parse_memory(stage, value, to);
    case SDBS_POINTER_PARAMETER:
        return parse_pointer(parameter->name, value, to);
    case SDBS_TABLE_PARAMETER:
        return parse_table(stage, value, to);
    case SDBS_GATE_PARAMETER:
        return (*(sdbs_gate **)to = sdbs_limiter_gate(value)) != NULL;
    case SDBS_CACHE_PARAMETER:
        return (*(sdbs_cache **)to = sdbs_cache_in(value)) != NULL;
    default:
        *(void **)to = value;
        return true;
    }
}

static bool parse_flag(PyObject *value, bool *flag) {
    int truth = PyObject_IsTrue(value);
    *flag = truth > 0;
    return truth >= 0;
}

static bool parse_parameter(sdbs_stage *stage, const sdbs_parameter *parameter, PyObject *value) {
    void *to = (char *)stage->own + parameter->offset;
    switch (parameter->kind) {
    case SDBS_INTEGER_PARAMETER:
        return PyArg_Parse(value, "L", to);
    case SDBS_SEED_PARAMETER:
        return PyArg_Parse(value, "K", to);
    case SDBS_FLAG_PARAMETER:
        return parse_flag(value, to);
    case SDBS_SHARD_PARAMETER:
        return sdbs_parse_shard(value, to);
    default:
        return value == Py_None || parse_optional(stage, parameter, value, to);
    }
}

/* Borrowed. */
static PyObject *entry(PyObject *description, const char *key) {
    PyObject *value = PyDict_GetItemString(description, key);
    return value ? value
                 : PyErr_Format(PyExc_TypeError, "a stage's description lacks '%s': %.300R", key,
                                description);
}

/* Reads the entries that every stage has, and counts them. -1 on an error. */
static Py_ssize_t parse_head(PyObject *description, sdbs_stage *stage) {
    if (!PyDict_Check(description))
        return PyErr_SetString(PyExc_TypeError, "a stage is described by a dict"), -1;
    const char *kind;
    PyObject *value, *unsized = PyDict_GetItemString(description, "unsized");
    if (!(value = entry(description, "kind")) || !PyArg_Parse(value, "s", &kind))
        return -1;
    if (!(value = entry(description, "name")) || !PyArg_Parse(value, "s", &stage->name))
        return -1;
    if (!(value = entry(description, "inputs")) || !PyArg_Parse(value, "i", &stage->input_count))
        return -1;
    if (unsized && !parse_flag(unsized, &stage->unsized))
        return -1;
    const sdbs_op *op = sdbs_op_named(kind);
    if (!op)
        return PyErr_Format(PyExc_ValueError, "the core has no operation '%s'", kind), -1;
    sdbs_error error = {0};
    if (sdbs_stage_init(stage, op, &error))
        return sdbs_raise(&error), -1;
    return unsized ? 4 : 3;
}

int sdbs_parse_stage(PyObject *description, sdbs_stage *stage) {
    Py_ssize_t used = parse_head(description, stage);
    if (used < 0)
        return -1;
    for (const sdbs_parameter *parameter = stage->op->parameters; parameter->name;
         parameter++, used++) {
        PyObject *value = entry(description, parameter->name);
        if (!value || !parse_parameter(stage, parameter, value))
            return -1;
    }
    if (used == PyDict_GET_SIZE(description))
        return 0;
    PyErr_Format(PyExc_TypeError,
                 "a stage's description has more than the operation '%s' takes: %.300R",
                 stage->op->name, description);
    return -1;
}
