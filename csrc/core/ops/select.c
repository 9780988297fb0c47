/* The elements at listed positions. */
#include "core/base/wait.h"
#include "core/run/cursor.h"
#include "core/sequences/chosen.h"

typedef struct selection {
    sdbs_memory indices; /* int64; a negative one counts from the end */
    int64_t least, most; /* of them */
    int64_t mask_length; /* of the boolean array that they came from, or -1 */
} selection;

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){.randomness = SDBS_NOT_RANDOM,
                         .origins = SDBS_MAKES_ORIGINS,
                         .effort = SDBS_MOVES_ROWS,
                         .role = SDBS_NAMES_ROWS};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    const selection *self = stage->own;
    int64_t length = stage->length, count = self->indices.bytes / 8;
    if (!stage->unsized && self->mask_length >= 0 && self->mask_length != length)
        return sdbs_fail(error, SDBS_INVALID,
                         "select() was given %lld booleans for a dataset of %lld elements",
                         (long long)self->mask_length, (long long)length);
    if (count && stage->endless && self->least < 0)
        return sdbs_fail(error, SDBS_INVALID, "an endless dataset has no index %lld",
                         (long long)self->least);
    if (count && !stage->unsized && (self->least < -length || self->most >= length))
        return sdbs_fail(error, SDBS_INVALID,
                         "select() was given the index %lld, which is out of range for a dataset "
                         "of %lld elements",
                         (long long)(self->most >= length ? self->most : self->least),
                         (long long)length);
    stage->length = count;
    stage->endless = false;
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const int64_t *indices = ((const selection *)stage->own)->indices.data;
    int64_t *chosen = sdbs_positions_new(context, count), start = sdbs_now();
    if (!chosen)
        return SDBS_NO_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = indices[positions[i]];
        chosen[i] = index < 0 ? index + stage->inputs[0]->length : index;
    }
    sdbs_context_charge(context, stage, count, start);
    return sdbs_eval_chosen(context, stage, epoch_key, positions, chosen, count, out);
}

const sdbs_op sdbs_select_op = {
    .name = "select",
    .arity = SDBS_ONE_INPUT,
    .parameters = (const sdbs_parameter[]){SDBS_PARAMETER(MEMORY, selection, indices),
                                           SDBS_PARAMETER(INTEGER, selection, least),
                                           SDBS_PARAMETER(INTEGER, selection, most),
                                           SDBS_PARAMETER(INTEGER, selection, mask_length),
                                           {0}},
    .size = sizeof(selection),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
