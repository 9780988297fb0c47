/* sequence: elements that the host looks up by position. */
#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/run/calls.h"

/* A pass can be stopped only between two calls. */
#define MOST_AT_ONCE 1024

typedef struct sequence {
    void *items;
    void *bulk; /* may be NULL. It is given many positions at once */
    int64_t length;
    sdbs_gate *gate;
    bool instant; /* its lookups are not worth a second thread */
    bool lists_files;
} sequence;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, sequence, items),
    SDBS_PARAMETER(INTEGER, sequence, length),
    SDBS_PARAMETER(GATE, sequence, gate),
    SDBS_PARAMETER(FLAG, sequence, instant),
    SDBS_PARAMETER(FLAG, sequence, lists_files),
    SDBS_PARAMETER(OBJECT, sequence, bulk),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const sequence *own = stage->own;
    return (sdbs_traits){
        SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, own->instant ? SDBS_HOST_WORK : SDBS_USER_CODE,
        .role = own->lists_files ? SDBS_LISTS_FILES : SDBS_NO_ROLE, .gate = own->gate};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    const sequence *own = stage->own;
    sdbs_measure_as_source(stage, own->length);
    stage->pays_per_call = own->bulk != NULL;
    return SDBS_OK;
}

/* Fills holes from `*done` on, many in each call, until the host leaves the rest to `look_up`. */
static sdbs_code look_up_in_bulk(sdbs_context *context, const sdbs_stage *stage,
                                 const int64_t *positions, sdbs_block *out, int64_t *done) {
    void *bulk = ((const sequence *)stage->own)->bulk;
    /* The context may already hold a later row's error, which a failure here replaces. */
    sdbs_error error = {0}, *later_error = context->error;
    context->error = &error;
    sdbs_code code = SDBS_OK;
    while (out->count - *done > 1 && !(code = sdbs_context_check(context))) {
        int64_t count = sdbs_min(out->count - *done, MOST_AT_ONCE), filled = 0;
        sdbs_host_enter();
        int64_t start = sdbs_context_begin(context, stage);
        code = context->plan->functions->look_up_many(bulk, out->rows + *done, positions, count,
                                                      &filled, &error);
        sdbs_context_charge(context, stage, filled, start);
        if (!filled)
            break;
        *done += filled;
        positions += filled;
    }
    context->error = later_error;
    if (code) {
        sdbs_error_move(context->error, &error);
        sdbs_block_truncate(out, *done);
    }
    return code;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key;
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    if (code)
        return code;
    for (int64_t i = 0; i < count; i++)
        out->rows[out->count++] = (sdbs_row){.origin = (uint64_t)positions[i]};
    const sequence *own = stage->own;
    int64_t first = out->count - count, done = first;
    if (own->bulk && (code = look_up_in_bulk(context, stage, positions, out, &done)))
        return code;
    sdbs_call call = {context->plan->functions->look_up, own->items, .fills_holes = true};
    return sdbs_call_each(context, stage, call, positions + (done - first), out, done);
}

const sdbs_op sdbs_sequence_op = {
    .name = "sequence",
    .arity = SDBS_NO_INPUT,
    .parameters = parameters,
    .size = sizeof(sequence),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
