/* repeat: the input `count` times, or endlessly if that is negative, with new draws each time. */
#include <stdlib.h>

#include "core/plan/keys.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

typedef struct repeat {
    int64_t count;
} repeat;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(INTEGER, repeat, count),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_MAKES_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    int64_t count = ((const repeat *)stage->own)->count;
    bool empty = count == 0 || (stage->counted && !stage->unsized && stage->length == 0);
    stage->endless = !empty && (stage->endless || count < 0);
    if (empty || stage->endless)
        stage->length = empty ? 0 : INT64_MAX;
    else if (__builtin_mul_overflow(stage->length, count, &stage->length))
        return sdbs_too_long(stage, error);
    return SDBS_OK;
}

/* Each run of positions within one repetition goes to the input together. */
static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const sdbs_stage *input = stage->inputs[0];
    sdbs_code code = SDBS_OK;
    for (int64_t run = 0, end = 0; run < count && !code; run = end) {
        int64_t part = positions[run] / input->length;
        int64_t start = part * input->length, first = out->count;
        while (end < count && positions[end] >= start && positions[end] - start < input->length)
            positions[end++] -= start;
        code = sdbs_eval(context, input, sdbs_in_part(stage, part, epoch_key), positions + run,
                         end - run, out);
        sdbs_mark_part(stage, part, out, first);
    }
    return code;
}

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    sdbs_chain *chain = (sdbs_chain *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    int64_t count = ((const repeat *)stage->own)->count, part = chain->part;
    if (part == count)
        return SDBS_END;
    int64_t part_start = chain->part_start;
    sdbs_code code =
        sdbs_chain_next(chain, context, stage->inputs[0],
                        sdbs_in_part(stage, part, cursor->reading.epoch_key), want, out);
    /* Repeating nothing for ever would hang. */
    bool was_empty = chain->part > part && chain->part_start == part_start;
    return was_empty && count < 0 ? SDBS_END : code;
}

static const sdbs_cursor_type repeat_cursor = {sizeof(sdbs_chain), next, sdbs_fed_cursor_close};

const sdbs_op sdbs_repeat_op = {
    .name = "repeat",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(repeat),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &repeat_cursor,
    .move_shard = sdbs_shard_stays,
};
