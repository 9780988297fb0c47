/* From elements to a store's records, for a cache's misses and a stream's build alike. */
#include "binding/cache/store.h"

#include "binding/rows/box.h"
#include "core/base/limits.h"
#include "core/base/wait.h"
#include "core/rows/copy.h"

#define MOST_ADMITTED_FORMS 1000
/* A build stores its rows, and reports how far it is, after so many bytes or so much time. */
#define BUILD_STEP_BYTES (1U << 20U)
#define BUILD_STEP_TIME (50 * SDBS_MILLISECOND)

/* Starts zeroed, but for the first two. */
typedef struct writer {
    sdbs_store_object *owner;
    PyObject *filling;
    sdbs_encoder encoder;
    sdbs_draft draft;
    sdbs_rope records;
    int64_t count;
} writer;

static int offer_model(writer *self, PyObject *element, const sdbs_model **model) {
    PyObject *schema = PyObject_CallMethod(self->filling, "schema_of", "(O)", element);
    if (!schema)
        return -1;
    sdbs_encoded row = sdbs_draft_outline(&self->draft);
    row.data = (sdbs_span){.bytes = PyBytes_AS_STRING(schema), .size = PyBytes_GET_SIZE(schema)};
    sdbs_error error = {0};
    sdbs_host_leave();
    sdbs_store_offer_model(self->owner->cache.store, &row, model, &error);
    sdbs_host_enter();
    Py_DECREF(schema);
    return error.code ? (sdbs_raise(&error), -1) : 0;
}

/* Raises unless the drafted element fits the schema. */
static int admit(writer *self, PyObject *element, const sdbs_model *model) {
    sdbs_span form = sdbs_draft_outline(&self->draft).form;
    if (sdbs_span_equal(form, model->row.form))
        return 0;
    PyObject *admitted = self->owner->admitted;
    PyObject *key = PyBytes_FromStringAndSize(form.bytes, form.size);
    int status = key ? PySet_Contains(admitted, key) : -1;
    if (status == 0) {
        PyObject *done = PyObject_CallMethod(self->filling, "admit", "Oy#", element,
                                             model->row.data.bytes, model->row.data.size);
        if (!done || (PySet_GET_SIZE(admitted) < MOST_ADMITTED_FORMS && PySet_Add(admitted, key)))
            status = -1;
        Py_XDECREF(done);
    }
    Py_XDECREF(key);
    return status < 0 ? -1 : 0;
}

static int write_record(writer *self, PyObject *element, uint64_t origin) {
    sdbs_draft *draft = &self->draft;
    if (sdbs_encode(&self->encoder, element, draft) < 0)
        return -1;
    int64_t bytes = draft->form.size + draft->sizes.size + draft->data.size;
    if (bytes > SDBS_MAX_ROW_BYTES) {
        PyErr_Format(PyExc_ValueError, "a row of %lld bytes is past the limit of 1 GiB",
                     (long long)bytes);
        return -1;
    }
    const sdbs_model *model = NULL;
    sdbs_error error = {0};
    if (sdbs_store_model(self->owner->cache.store, &model, &error))
        return sdbs_raise(&error), -1;
    if ((!model && offer_model(self, element, &model) < 0) || admit(self, element, model) < 0)
        return -1;
    sdbs_record_write(&self->records, draft, origin, model);
    self->count++;
    return 0;
}

/* Frees the writer. */
static sdbs_code seal(writer *self, sdbs_records *out, sdbs_error *error) {
    /* Asked only now: an edit before this moment may have reached any of these rows. */
    PyObject *may_store = PyObject_CallMethod(self->filling, "may_store", NULL);
    char *bytes = may_store && !self->records.failed ? malloc(self->records.size + 1) : NULL;
    sdbs_code code = bytes ? SDBS_OK : may_store ? sdbs_fail_memory(error) : sdbs_catch(error);
    if (bytes) {
        *out = (sdbs_records){bytes, self->records.size, self->count, may_store != Py_True};
        if (out->size > 8 * SDBS_BRIEF_COPY)
            sdbs_host_leave();
        sdbs_rope_copy(&self->records, bytes);
        sdbs_host_enter();
    }
    Py_XDECREF(may_store);
    sdbs_rope_free(&self->records);
    sdbs_draft_free(&self->draft);
    sdbs_encoder_clear(&self->encoder);
    return code;
}

static sdbs_code encode(const sdbs_stage *stage, sdbs_cache *cache, void *filling, sdbs_row *rows,
                        const int64_t *positions, int64_t count, sdbs_records *out,
                        sdbs_error *error) {
    writer self = {.owner = sdbs_store_object_of(cache), .filling = filling};
    for (int64_t i = 0; i < count && !error->code; i++) {
        PyObject *element = sdbs_box(&rows[i]);
        if (!element || write_record(&self, element, rows[i].origin) < 0)
            sdbs_blame(stage->name, positions[i], NULL, error);
        Py_XDECREF(element);
    }
    seal(&self, out, error);
    return error->code;
}

/* Of a call whose result says nothing. */
static sdbs_code outcome(PyObject *result, sdbs_error *error) {
    Py_XDECREF(result);
    return result ? SDBS_OK : sdbs_catch(error);
}

static sdbs_code begin(void *filling, sdbs_error *error) {
    return outcome(PyObject_CallMethod(filling, "begin", NULL), error);
}

static sdbs_code may_repeat(void *filling, bool *may, sdbs_error *error) {
    PyObject *answer = PyObject_CallMethod(filling, "may_repeat", NULL);
    *may = answer == Py_True;
    return outcome(answer, error);
}

static sdbs_code tell(void *filling, unsigned news, sdbs_error *error) {
    return outcome(PyObject_CallMethod(filling, "tell", "I", news), error);
}

static sdbs_code settle(void *filling, sdbs_error *error) {
    return outcome(PyObject_CallMethod(filling, "settle", NULL), error);
}

const sdbs_cache_functions sdbs_python_cache_functions = {begin, encode, may_repeat, tell, settle};

/* Gives SDBS_END with the stream's last rows. */
static sdbs_code write_step(writer *self, PyObject *pass, sdbs_error *error) {
    int64_t first = self->owner->cache.store->header.rows;
    int64_t deadline = sdbs_now_roughly() + BUILD_STEP_TIME;
    do {
        uint64_t origin;
        PyObject *element = sdbs_pass_take(pass, &origin);
        if (!element)
            return PyErr_Occurred() ? sdbs_catch(error) : SDBS_END;
        if (write_record(self, element, origin) < 0)
            sdbs_blame("cache()", first + self->count, NULL, error);
        Py_DECREF(element);
    } while (!error->code && self->records.size < BUILD_STEP_BYTES &&
             sdbs_now_roughly() < deadline);
    return error->code;
}

PyObject *sdbs_cache_extend(sdbs_store_object *self, PyObject *arguments) {
    writer step = {.owner = self};
    PyObject *pass;
    if (!PyArg_ParseTuple(arguments, "OO", &pass, &step.filling))
        return NULL;
    sdbs_store *store = self->cache.store;
    if (!store->building)
        return PyErr_Format(PyExc_ValueError, "this cache is not being built here");
    sdbs_error error = {0};
    sdbs_records records = {0};
    bool ended = write_step(&step, pass, &error) == SDBS_END;
    seal(&step, &records, &error);
    sdbs_host_leave();
    if (!error.code && !sdbs_store_add(store, records.bytes, records.size, NULL, &error))
        sdbs_store_report(store);
    sdbs_host_enter();
    free(records.bytes);
    unsigned news = error.code ? 0 : sdbs_store_take_news(store);
    if (news)
        tell(step.filling, news, &error);
    return error.code ? sdbs_raise(&error) : PyBool_FromLong(!ended);
}
