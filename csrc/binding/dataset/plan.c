#include "binding/dataset/plan.h"

#include "binding/dataset/parameters.h"
#include "binding/module.h"
#include "binding/rows/box.h"
#include "core/ops/cache.h"
#include "core/plan/keys.h"
#include "core/plan/rewrite.h"
#include "core/run/eval.h"

static const char *const policy_names[] = {"data", "file", "file_or_data", "hint"};

static int bind(sdbs_plan_object *self, int64_t random_before) {
    sdbs_error error = {0};
    int count = (int)sdbs_min(PyTuple_GET_SIZE(self->descriptions), INT_MAX);
    if (!sdbs_plan_init(&self->plan, count, &sdbs_python_functions, &error)) {
        for (int i = 0; i < count; i++) {
            if (sdbs_parse_stage(PyTuple_GET_ITEM(self->descriptions, i), &self->plan.stages[i]) <
                0)
                return -1;
        }
        self->plan.random_before = random_before;
        sdbs_plan_link(&self->plan, &error);
        sdbs_host_enter();
    }
    return error.code ? (sdbs_raise(&error), -1) : 0;
}

static PyObject *plan_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *descriptions, *graph = NULL;
    int64_t random_before = 0;
    if (!PyArg_ParseTuple(arguments, "O!|lO", &PyTuple_Type, &descriptions, &random_before, &graph))
        return NULL;
    sdbs_plan_object *self = (sdbs_plan_object *)type->tp_alloc(type, 0);
    if (self) {
        self->descriptions = Py_NewRef(descriptions);
        self->graph = Py_XNewRef(graph);
        if (bind(self, random_before) < 0)
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static int plan_traverse(sdbs_plan_object *self, visitproc visit, void *arg) {
    Py_VISIT(self->descriptions);
    Py_VISIT(self->graph);
    return 0;
}

static void plan_dealloc(sdbs_plan_object *self) {
    PyObject_GC_UnTrack(self);
    sdbs_plan_free(&self->plan);
    Py_XDECREF(self->descriptions);
    Py_XDECREF(self->graph);
    Py_TYPE(self)->tp_free(self);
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
    if (sdbs_caches_settle(&self->plan, &error))
        code = error.code;
    PyObject *element = code ? NULL : sdbs_box(block.rows);
    sdbs_block_free(&block);
    return code ? sdbs_raise(&error) : element;
}

static PyObject *plan_rewrite(sdbs_plan_object *self, PyObject *arguments) {
    const char *name;
    sdbs_shard shard;
    if (!PyArg_ParseTuple(arguments, "sO&", &name, sdbs_parse_shard, &shard))
        return NULL;
    int policy = sdbs_find_name(name, policy_names, Py_ARRAY_LENGTH(policy_names));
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
            stage->kept < 0 ? sdbs_build_shard(&stage->shard) : PyLong_FromLong(stage->kept);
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

static PyObject *plan_descriptions(sdbs_plan_object *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(self->descriptions);
}

static PyMethodDef plan_methods[] = {
    {"element", SDBS_METHOD(plan_element), METH_O, NULL},
    {"rewrite", SDBS_METHOD(plan_rewrite), METH_VARARGS, NULL},
    {"meters", SDBS_METHOD(plan_meters), METH_NOARGS, NULL},
    {"stop_metering", SDBS_METHOD(plan_stop_metering), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef plan_properties[] = {
    {.name = "descriptions", .get = (getter)plan_descriptions},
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
    sdbs_error error = {0};
    for (const sdbs_op *const *op = sdbs_ops; *op; op++) {
        if (sdbs_op_check(*op, &error))
            return sdbs_raise(&error), -1;
    }
    return PyModule_AddType(module, &sdbs_plan_type);
}
