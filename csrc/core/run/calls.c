#include "core/run/calls.h"

#include "core/base/host.h"
#include "core/plan/keys.h"
#include "core/run/excuse.h"

static sdbs_code call_rows(sdbs_context *context, const sdbs_stage *stage, sdbs_call call,
                           const int64_t *positions, sdbs_block *block, int64_t *done) {
    bool draws = stage->traits.randomness != SDBS_NOT_RANDOM;
    sdbs_code code = SDBS_OK;
    sdbs_host_enter();
    int64_t start = sdbs_context_begin(context, stage), calls = 0;
    for (; *done < block->count; ++*done, positions++) {
        sdbs_row *row = &block->rows[*done];
        if (sdbs_row_is_hole(row) && !call.fills_holes)
            continue;
        if ((code = sdbs_context_check(context)))
            break;
        sdbs_prefetch_rows(block->rows, block->count, *done);
        uint64_t key = draws ? sdbs_draw_key(stage, call.epoch_key, row->origin) : 0;
        sdbs_host_enter();
        calls++;
        if (!(code = call.how(stage, call.function, row, *positions, key, context->error)))
            continue;
        if (stage->indexed || (code = sdbs_excuse(context, stage, *positions)))
            break;
        sdbs_row_clear(row);
    }
    sdbs_context_charge(context, stage, calls, start);
    return code;
}

sdbs_code sdbs_call_each(sdbs_context *context, const sdbs_stage *stage, sdbs_call call,
                         const int64_t *positions, sdbs_block *block, int64_t first) {
    if (first == block->count)
        return SDBS_OK;
    /* The context may already hold a later row's error, which a failure here replaces. */
    sdbs_error error = {0}, *later_error = context->error;
    context->error = &error;
    sdbs_gate *gate = stage->traits.gate;
    sdbs_code code = gate ? sdbs_gate_enter(gate, &error) : SDBS_OK;
    int64_t done = first;
    if (!code) {
        code = call_rows(context, stage, call, positions, block, &done);
        if (gate)
            sdbs_gate_leave(gate);
    }
    context->error = later_error;
    if (code) {
        sdbs_error_move(context->error, &error);
        sdbs_block_truncate(block, done);
    }
    return code;
}

sdbs_code sdbs_tabulate(sdbs_context *context, sdbs_block *block, int64_t first) {
    if (first == block->count)
        return SDBS_OK;
    sdbs_error error = {0};
    sdbs_code code = sdbs_unpack(block->rows + first, block->count - first, &error);
    int64_t done = first;
    for (; done < block->count && !code; done += !code) {
        sdbs_row *row = &block->rows[done];
        if (sdbs_row_is_hole(row) ||
            (sdbs_row_has_columns(row) && !row->table->layout->has_objects))
            continue;
        sdbs_host_enter();
        code = context->plan->functions->tabulate(row, &error);
    }
    if (code) {
        sdbs_error_move(context->error, &error);
        sdbs_block_truncate(block, done);
    }
    return code;
}

sdbs_code sdbs_blame_stage(sdbs_context *context, const sdbs_stage *stage, int64_t position,
                           sdbs_row *row) {
    sdbs_host_enter();
    return context->plan->functions->blame(stage, position, row, context->error);
}
