/* sequence: elements that the host looks up by position. */
#include "core/run/calls.h"

typedef struct sequence {
    void *items;
    int64_t length;
    sdbs_gate *gate;
    bool instant; /* its lookups are not worth a second thread */
    bool lists_files;
} sequence;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, sequence, items),     SDBS_PARAMETER(INTEGER, sequence, length),
    SDBS_PARAMETER(GATE, sequence, gate),        SDBS_PARAMETER(FLAG, sequence, instant),
    SDBS_PARAMETER(FLAG, sequence, lists_files), {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const sequence *own = stage->own;
    return (sdbs_traits){
        SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, own->instant ? SDBS_HOST_WORK : SDBS_USER_CODE,
        .role = own->lists_files ? SDBS_LISTS_FILES : SDBS_NO_ROLE, .gate = own->gate};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    sdbs_measure_as_source(stage, ((const sequence *)stage->own)->length);
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key;
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    if (code)
        return code;
    for (int64_t i = 0; i < count; i++)
        out->rows[out->count++] = (sdbs_row){.origin = (uint64_t)positions[i]};
    sdbs_call call = {context->plan->functions->look_up, ((const sequence *)stage->own)->items,
                      .fills_holes = true};
    return sdbs_call_each(context, stage, call, positions, out, out->count - count);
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
