#include "core/run/eval.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/wait.h"
#include "core/ops/cached.h"
#include "core/plan/keys.h"
#include "core/plan/permute.h"
#include "core/run/ring.h"
#include "core/run/transform.h"

int64_t *sdbs_positions_new(sdbs_context *context, int64_t count) {
    int64_t *positions = reallocarray(NULL, (size_t)sdbs_max(count, 1), sizeof *positions);
    if (!positions)
        sdbs_fail(context->error, SDBS_NO_MEMORY, "no memory for %lld rows at once",
                  (long long)count);
    return positions;
}

static sdbs_code eval_source(sdbs_context *context, const sdbs_stage *stage,
                             const int64_t *positions, int64_t count, sdbs_block *out) {
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    if (code)
        return code;
    sdbs_row *rows = out->rows + out->count;
    sdbs_table *table = stage->table;
    uint64_t start = (uint64_t)stage->start, step = (uint64_t)stage->step;
    for (int64_t i = 0; i < count; i++) {
        uint64_t position = (uint64_t)positions[i];
        rows[i] = (sdbs_row){table, {.at = (int64_t)(start + position * step)}, position};
    }
    for (int64_t i = 0; stage->places && i < count; i++)
        rows[i].at = stage->places[positions[i]];
    out->count += count;
    if (stage->op == SDBS_OP_SEQUENCE)
        return sdbs_apply(context, stage, 0, positions, out, out->count - count);
    if (!context->plan->unmetered)
        atomic_fetch_add_explicit(&stage->meter->calls, count, memory_order_relaxed);
    return SDBS_OK;
}

/* Evaluates an input without losing `positions`. */
static sdbs_code eval_copy(sdbs_context *context, const sdbs_stage *input, uint64_t epoch_key,
                           const int64_t *positions, int64_t count, sdbs_block *out) {
    int64_t *copy = sdbs_positions_new(context, count);
    if (!copy)
        return SDBS_NO_MEMORY;
    memcpy(copy, positions, (size_t)count * sizeof *copy);
    sdbs_code code = sdbs_eval(context, input, epoch_key, copy, count, out);
    free(copy);
    return code;
}

static sdbs_code eval_map(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                          const int64_t *positions, int64_t count, sdbs_block *out) {
    int64_t first = out->count;
    sdbs_code upstream = eval_copy(context, stage->inputs[0], epoch_key, positions, count, out);
    sdbs_code code = sdbs_apply(context, stage, epoch_key, positions, out, first);
    return code ? code : upstream;
}

static sdbs_code eval_batch(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                            const int64_t *positions, int64_t count, sdbs_block *out) {
    const sdbs_stage *input = stage->inputs[0];
    int64_t *members = sdbs_positions_new(context, sdbs_min(stage->count, input->length));
    sdbs_code code = members ? SDBS_OK : SDBS_NO_MEMORY;
    sdbs_block rows = {0};
    for (int64_t i = 0; i < count && !code; i++) {
        int64_t first = positions[i] * stage->count;
        int64_t size = sdbs_min(stage->count, input->length - first);
        for (int64_t j = 0; j < size; j++)
            members[j] = first + j;
        code = sdbs_eval_spread(context, input, epoch_key, members, size, &rows);
        if (!code)
            code = sdbs_combine(context, stage, rows.rows, size, positions[i], out);
        sdbs_block_truncate(&rows, 0);
    }
    sdbs_block_free(&rows);
    free(members);
    return code;
}

static sdbs_code eval_zip(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                          const int64_t *positions, int64_t count, sdbs_block *out) {
    int width = stage->input_count;
    sdbs_block *inputs = calloc((size_t)width, sizeof *inputs + sizeof(sdbs_row));
    if (!inputs)
        return sdbs_fail_memory(context->error);
    sdbs_row *tuple = (sdbs_row *)(inputs + width);
    sdbs_error first_failure = {0};
    for (int k = 0; k < width; k++) {
        /* An input that fails shortens what the others are asked for, so the earliest wins. */
        if (eval_copy(context, stage->inputs[k], epoch_key, positions, count, &inputs[k])) {
            sdbs_error_move(&first_failure, context->error);
            count = inputs[k].count;
        }
    }
    sdbs_code code = SDBS_OK;
    for (int64_t i = 0; i < count && !code; i++) {
        for (int k = 0; k < width; k++)
            tuple[k] = inputs[k].rows[i];
        code = sdbs_combine(context, stage, tuple, width, positions[i], out);
        for (int k = 0; k < width; k++)
            inputs[k].rows[i] = tuple[k];
    }
    if (!code && first_failure.code)
        code = sdbs_error_move(context->error, &first_failure);
    sdbs_error_clear(&first_failure);
    for (int k = 0; k < width; k++)
        sdbs_block_free(&inputs[k]);
    free(inputs);
    return code;
}

/* A concatenation or a repetition: each run of positions within one part goes to its input. */
static sdbs_code eval_parts(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                            int64_t *positions, int64_t count, sdbs_block *out) {
    bool repeats = stage->op == SDBS_OP_REPEAT;
    int64_t span = stage->inputs[0]->length;
    sdbs_code code = SDBS_OK;
    for (int64_t run = 0, end = 0; run < count && !code; run = end) {
        int64_t part = repeats ? positions[run] / span : positions[run] >= span;
        const sdbs_stage *input = stage->inputs[repeats ? 0 : part];
        int64_t start = part * span, first = out->count;
        while (end < count && positions[end] >= start && positions[end] - start < input->length)
            positions[end++] -= start;
        code = sdbs_eval(context, input, repeats ? sdbs_in_part(stage, part, epoch_key) : epoch_key,
                         positions + run, end - run, out);
        sdbs_mark_part(stage, part, out, first);
    }
    return code;
}

static void shift(int64_t *positions, int64_t count, int64_t by) {
    for (int64_t i = 0; i < count; i++)
        positions[i] += by;
}

static void deal(const sdbs_shard *shard, int64_t input_length, int64_t *positions, int64_t count) {
    int64_t groups = sdbs_shard_groups(shard, input_length), unit = shard->unit;
    for (int64_t i = 0; i < count; i++) {
        positions[i] = unit == 1 ? sdbs_shard_group(shard, groups, positions[i])
                                 : sdbs_shard_group(shard, groups, positions[i] / unit) * unit +
                                       positions[i] % unit;
    }
}

/* Turns output positions into input positions. */
static void trace_back(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                       int64_t *positions, int64_t count) {
    int64_t length = stage->inputs[0]->length, start = sdbs_now();
    if (stage->op == SDBS_OP_SKIP)
        shift(positions, count, stage->count);
    if (stage->op == SDBS_OP_SHARD)
        deal(&stage->shard, length, positions, count);
    if (stage->op == SDBS_OP_SPLIT)
        shift(positions, count, sdbs_cut(length, stage->start));
    if (stage->op == SDBS_OP_SPLIT || stage->op == SDBS_OP_SHUFFLE)
        sdbs_permute(sdbs_order_key(stage, epoch_key), length, positions, count);
    sdbs_context_charge(context, stage, count, start);
}

sdbs_code sdbs_eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                    int64_t *positions, int64_t count, sdbs_block *out) {
    if (count == 0)
        return SDBS_OK;
    switch (stage->op) {
    case SDBS_OP_TABLE:
    case SDBS_OP_SEQUENCE:
        return eval_source(context, stage, positions, count, out);
    case SDBS_OP_MAP:
    case SDBS_OP_RANDOM_MAP:
        return eval_map(context, stage, epoch_key, positions, count, out);
    case SDBS_OP_BATCH:
        return eval_batch(context, stage, epoch_key, positions, count, out);
    case SDBS_OP_CACHE:
        return sdbs_eval_cache(context, stage, epoch_key, positions, count, out);
    case SDBS_OP_ZIP:
        return eval_zip(context, stage, epoch_key, positions, count, out);
    case SDBS_OP_CONCATENATE:
    case SDBS_OP_REPEAT:
        return eval_parts(context, stage, epoch_key, positions, count, out);
    default:
        trace_back(context, stage, epoch_key, positions, count);
        return sdbs_eval(context, stage->inputs[0], epoch_key, positions, count, out);
    }
}
