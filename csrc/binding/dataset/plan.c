#include "binding/dataset/plan.h"

#include "binding/cache/stage.h"
#include "binding/module.h"
#include "core/plan/keys.h"
#include "core/plan/rewrite.h"
#include "core/run/eval.h"

static const char *const op_names[SDBS_OP_COUNT] = {
    [SDBS_OP_TABLE] = "table",     [SDBS_OP_SEQUENCE] = "sequence",
    [SDBS_OP_MAP] = "map",         [SDBS_OP_RANDOM_MAP] = "random_map",
    [SDBS_OP_SHUFFLE] = "shuffle", [SDBS_OP_SPLIT] = "split",
    [SDBS_OP_BATCH] = "batch",     [SDBS_OP_TAKE] = "take",
    [SDBS_OP_SKIP] = "skip",       [SDBS_OP_SHARD] = "shard",
    [SDBS_OP_HINT] = "hint",       [SDBS_OP_CONCATENATE] = "concatenate",
    [SDBS_OP_REPEAT] = "repeat",   [SDBS_OP_ZIP] = "zip",
    [SDBS_OP_FILTER] = "filter",   [SDBS_OP_EXPAND] = "expand",
    [SDBS_OP_CACHE] = "cache",     [SDBS_OP_REMOTE] = "remote",
};
static const char *const remainder_names[] = {"keep", "drop", "pad"};
static const char *const policy_names[] = {"data", "file", "file_or_data", "hint"};

#define FIND(name, names) find(name, names, sizeof(names) / sizeof *(names))

static int find(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        if (strcmp(name, names[i]) == 0)
            return i;
    }
    PyErr_Format(PyExc_ValueError, "unknown name '%s'", name);
    return -1;
}

/* A shard travels as (count, index, remainder, offset, unit, least). */
static int parse_shard(PyObject *tuple, void *out) {
    sdbs_shard *shard = out;
    const char *name;
    if (!PyArg_ParseTuple(tuple, "llslll", &shard->count, &shard->index, &name, &shard->offset,
                          &shard->unit, &shard->least))
        return 0;
    int remainder = FIND(name, remainder_names);
    shard->remainder = remainder < 0 ? SDBS_KEEP : (sdbs_remainder)remainder;
    return remainder >= 0;
}

static PyObject *build_shard(const sdbs_shard *shard) {
    return Py_BuildValue("llslll", shard->count, shard->index, remainder_names[shard->remainder],
                         shard->offset, shard->unit, shard->least);
}

static int parse_flag(PyObject *value, void *out) {
    int truth = PyObject_IsTrue(value);
    *(bool *)out = truth > 0;
    return truth >= 0;
}

static int parse_optional(PyObject *value, void *out) {
    *(PyObject **)out = value == Py_None ? NULL : value;
    return 1;
}

/* Bytes, which stay as they are while threads read them. Whoever made them has checked each. */
static int parse_places(PyObject *value, void *out) {
    sdbs_stage *stage = out;
    Py_ssize_t size = PyBytes_Size(value);
    if (size < 0)
        return 0;
    stage->places = (const int64_t *)PyBytes_AS_STRING(value);
    stage->count = size / (Py_ssize_t)sizeof *stage->places;
    return 1;
}

static int parse_stage(PyObject *description, sdbs_stage *stage, sdbs_stage_host *host) {
    static char *keywords[] = {"kind",  "name",    "inputs",  "count",     "start",
                               "stop",  "step",    "seed",    "shard",     "function",
                               "pad",   "arrays",  "limiter", "reshuffle", "drop_remainder",
                               "files", "instant", "chunked", "unsized",   "places",
                               "store", "warm",    "shared",  NULL};
    const char *kind;
    PyObject *arrays = NULL, *limiter = NULL, *nothing = PyTuple_New(0);
    if (!PyDict_Check(description))
        PyErr_SetString(PyExc_TypeError, "a stage is described by a dict");
    int parsed =
        !PyErr_Occurred() &&
        PyArg_ParseTupleAndKeywords(
            nothing, description, "ssi|llllKO&O&O&OO&O&O&O&O&O&O&O&O&O&O&", keywords, &kind,
            &stage->name, &stage->input_count, &stage->count, &stage->start, &stage->stop,
            &stage->step, &stage->seed, parse_shard, &stage->shard, parse_optional, &host->function,
            parse_optional, &host->pad, &arrays, parse_optional, &limiter, parse_flag,
            &stage->reshuffle, parse_flag, &stage->drop_remainder, parse_flag, &stage->files,
            parse_flag, &stage->instant, parse_flag, &host->chunked, parse_flag, &stage->unsized,
            parse_places, stage, sdbs_parse_cache, &stage->cache, parse_flag, &stage->warm,
            parse_flag, &stage->shared);
    Py_XDECREF(nothing);
    int op = parsed ? FIND(kind, op_names) : -1;
    if (op < 0 || (limiter && !(stage->gate = sdbs_limiter_gate(limiter))))
        return -1;
    stage->op = (sdbs_op)op;
    stage->host = host;
    stage->custom_collate = op == SDBS_OP_BATCH && host->function;
    /* A user's generator may hold a connection or a lock that belongs to its thread. */
    stage->one_thread = op == SDBS_OP_EXPAND && !host->chunked;
    if (op == SDBS_OP_TABLE) {
        if (!(host->table = arrays ? sdbs_array_table_new(arrays) : sdbs_range_table_new()))
            return -1;
        stage->table = &host->table->table;
    }
    return 0;
}

static int unify_tables(sdbs_plan_object *self) {
    int tables = 0;
    for (int i = 0; i < self->plan.count; i++)
        tables += self->hosts[i].table != NULL;
    if (tables < 2)
        return 0;
    PyObject *known = PyDict_New();
    int failed = known ? 0 : -1;
    for (int i = 0; i < self->plan.count && !failed; i++) {
        if (self->hosts[i].table)
            failed = sdbs_array_table_unify(self->hosts[i].table, known);
    }
    Py_XDECREF(known);
    return failed;
}

static int bind(sdbs_plan_object *self, int64_t random_before) {
    sdbs_error error = {0};
    int count = (int)sdbs_min(PyTuple_GET_SIZE(self->descriptions), INT_MAX);
    if (!sdbs_plan_init(&self->plan, count, &sdbs_python_functions, &error)) {
        if (!(self->hosts = PyMem_Calloc((size_t)count, sizeof *self->hosts))) {
            PyErr_NoMemory();
            return -1;
        }
        for (int i = 0; i < count; i++) {
            if (parse_stage(PyTuple_GET_ITEM(self->descriptions, i), &self->plan.stages[i],
                            &self->hosts[i]) < 0)
                return -1;
        }
        self->plan.random_before = random_before;
        if (!sdbs_plan_link(&self->plan, &error))
            return unify_tables(self);
    }
    sdbs_raise(&error);
    return -1;
}

static PyObject *plan_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *descriptions;
    int64_t random_before = 0;
    if (!PyArg_ParseTuple(arguments, "O!|l", &PyTuple_Type, &descriptions, &random_before))
        return NULL;
    sdbs_plan_object *self = (sdbs_plan_object *)type->tp_alloc(type, 0);
    if (self) {
        self->descriptions = Py_NewRef(descriptions);
        if (bind(self, random_before) < 0)
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static int plan_traverse(sdbs_plan_object *self, visitproc visit, void *arg) {
    Py_VISIT(self->descriptions);
    return 0;
}

static void plan_dealloc(sdbs_plan_object *self) {
    PyObject_GC_UnTrack(self);
    for (int i = 0; self->hosts && i < self->plan.count; i++)
        sdbs_array_table_free(self->hosts[i].table);
    PyMem_Free(self->hosts);
    sdbs_plan_free(&self->plan);
    Py_XDECREF(self->descriptions);
    Py_TYPE(self)->tp_free(self);
}

sdbs_code sdbs_plan_rest(sdbs_plan_object *self, sdbs_error *error) {
    for (int i = 0; i < self->plan.count; i++) {
        if (!self->plan.stages[i].cache)
            continue;
        PyObject *done = PyObject_CallMethod(self->hosts[i].function, "settle", NULL);
        if (!done)
            return sdbs_catch(error);
        Py_DECREF(done);
    }
    return SDBS_OK;
}

static PyObject *plan_element(sdbs_plan_object *self, PyObject *argument) {
    const sdbs_stage *root = sdbs_plan_root(&self->plan);
    int64_t position = PyLong_AsLongLong(argument);
    if (position < 0 || position >= root->length)
        return PyErr_Format(PyExc_IndexError, "position %R is out of range", argument);
    sdbs_error error = {0};
    sdbs_context context = {.plan = &self->plan, .error = &error};
    sdbs_block block = {0};
    sdbs_code code = sdbs_eval(&context, root, sdbs_epoch_key(0), &position, 1, &block);
    sdbs_host_enter();
    if (sdbs_plan_rest(self, &error))
        code = error.code;
    PyObject *element = code ? NULL : sdbs_box(block.rows);
    sdbs_block_free(&block);
    return code ? sdbs_raise(&error) : element;
}

static PyObject *plan_rewrite(sdbs_plan_object *self, PyObject *arguments) {
    const char *name;
    sdbs_shard shard;
    if (!PyArg_ParseTuple(arguments, "sO&", &name, parse_shard, &shard))
        return NULL;
    int policy = FIND(name, policy_names);
    if (policy < 0)
        return NULL;
    sdbs_error error = {0};
    sdbs_rewrite rewrite;
    PyObject *stages = sdbs_rewrite_for_shard(&self->plan, policy, shard, &rewrite, &error)
                           ? sdbs_raise(&error)
                           : PyList_New(rewrite.count);
    for (int i = 0; stages && i < rewrite.count; i++) {
        const sdbs_rewritten *stage = &rewrite.stages[i];
        PyObject *item =
            stage->kept < 0 ? build_shard(&stage->shard) : PyLong_FromLong(stage->kept);
        PyList_SET_ITEM(stages, i, item);
        if (!item)
            Py_CLEAR(stages);
    }
    free(rewrite.stages);
    return stages ? Py_BuildValue("sN", policy_names[rewrite.policy], stages) : NULL;
}

static PyObject *plan_meters(sdbs_plan_object *self, PyObject *Py_UNUSED(ignored)) {
    PyObject *meters = PyList_New(self->plan.count);
    for (int i = 0; meters && i < self->plan.count; i++) {
        const sdbs_meter *meter = &self->plan.meters[i];
        PyObject *item = Py_BuildValue(
            "Lddd", (long long)meter->calls, (double)meter->nanoseconds / 1e9,
            sdbs_meter_share(meter, meter->computing), sdbs_meter_share(meter, meter->asleep));
        PyList_SET_ITEM(meters, i, item);
        if (!item)
            Py_CLEAR(meters);
    }
    return meters;
}

static PyObject *plan_stop_metering(sdbs_plan_object *self, PyObject *Py_UNUSED(ignored)) {
    self->plan.unmetered = true;
    Py_RETURN_NONE;
}

static PyObject *plan_indexed(sdbs_plan_object *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(sdbs_plan_root(&self->plan)->indexed);
}

static PyObject *plan_counted(sdbs_plan_object *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(sdbs_plan_root(&self->plan)->counted);
}

static PyObject *plan_endless(sdbs_plan_object *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(sdbs_plan_root(&self->plan)->endless);
}

static PyObject *plan_length(sdbs_plan_object *self, void *Py_UNUSED(closure)) {
    const sdbs_stage *root = sdbs_plan_root(&self->plan);
    if (!root->counted || root->endless || root->unsized)
        Py_RETURN_NONE;
    return PyLong_FromLongLong(root->length);
}

static PyMethodDef plan_methods[] = {
    {"element", SDBS_METHOD(plan_element), METH_O, NULL},
    {"rewrite", SDBS_METHOD(plan_rewrite), METH_VARARGS, NULL},
    {"meters", SDBS_METHOD(plan_meters), METH_NOARGS, NULL},
    {"stop_metering", SDBS_METHOD(plan_stop_metering), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef plan_properties[] = {
    {.name = "indexed", .get = (getter)plan_indexed},
    {.name = "counted", .get = (getter)plan_counted},
    {.name = "endless", .get = (getter)plan_endless},
    {.name = "length", .get = (getter)plan_length},
    {0},
};

PyTypeObject sdbs_plan_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Plan",
    .tp_basicsize = sizeof(sdbs_plan_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = plan_new,
    .tp_dealloc = (destructor)plan_dealloc,
    .tp_traverse = (traverseproc)plan_traverse,
    .tp_methods = plan_methods,
    .tp_getset = plan_properties,
};

int sdbs_add_plan(PyObject *module) {
    return PyModule_AddType(module, &sdbs_plan_type);
}
