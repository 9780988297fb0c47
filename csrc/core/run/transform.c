#include "core/run/transform.h"

#include "core/base/host.h"
#include "core/plan/keys.h"
#include "core/rows/gather.h"

sdbs_code sdbs_apply(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                     const int64_t *positions, sdbs_block *block, int64_t first) {
    if (first == block->count)
        return SDBS_OK;
    /* The context may already hold a later row's error, which a failure here replaces. */
    sdbs_error error = {0};
    sdbs_error *later_error = context->error;
    context->error = &error;
    sdbs_code code = stage->gate ? sdbs_gate_enter(stage->gate, &error) : SDBS_OK;
    int64_t done = first;
    if (!code) {
        sdbs_host_enter();
        int64_t start = sdbs_context_begin(context, stage), calls = 0;
        for (; done < block->count; done++) {
            sdbs_row *row = &block->rows[done];
            if (sdbs_row_is_hole(row) && stage->op != SDBS_OP_SEQUENCE)
                continue;
            if ((code = sdbs_context_check(context)))
                break;
            sdbs_prefetch_rows(block->rows, block->count, done);
            uint64_t key =
                stage->op == SDBS_OP_RANDOM_MAP ? sdbs_draw_key(stage, epoch_key, row->origin) : 0;
            sdbs_host_enter();
            calls++;
            if ((code = context->plan->functions->call(stage, row, positions[done - first], key,
                                                       &error)))
                break;
        }
        sdbs_context_charge(context, stage, calls, start);
        if (stage->gate)
            sdbs_gate_leave(stage->gate);
    }
    context->error = later_error;
    if (code) {
        sdbs_error_move(context->error, &error);
        sdbs_block_truncate(block, done);
    }
    return code;
}

static bool any_hole(const sdbs_row *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (sdbs_row_is_hole(&rows[i]))
            return true;
    }
    return false;
}

sdbs_code sdbs_combine(sdbs_context *context, const sdbs_stage *stage, sdbs_row *rows,
                       int64_t count, int64_t position, sdbs_block *out) {
    sdbs_code code = sdbs_block_reserve(out, 1, context->error);
    if (code)
        return code;
    sdbs_row combined = {.origin = rows[0].origin};
    for (int64_t i = 1; stage->op == SDBS_OP_ZIP && i < count; i++)
        combined.origin = sdbs_hash(combined.origin, rows[i].origin);
    bool gathers = stage->op == SDBS_OP_BATCH && !stage->custom_collate;
    const sdbs_layout *layout = gathers ? sdbs_shared_layout(rows, count) : NULL;
    if (layout && !layout->needs_host) {
        int64_t start = sdbs_context_begin(context, stage);
        if (!(combined.table = sdbs_gather(rows, count, context->buffers)))
            code = sdbs_fail(context->error, SDBS_NO_MEMORY, "no memory for a batch of %lld rows",
                             (long long)count);
        sdbs_context_charge(context, stage, 1, start);
    } else if (!any_hole(rows, count)) {
        sdbs_host_enter();
        int64_t start = sdbs_context_begin(context, stage);
        code = context->plan->functions->combine(stage, rows, count, position, context->buffers,
                                                 &combined.handle, context->error);
        sdbs_context_charge(context, stage, 1, start);
    }
    if (!code)
        out->rows[out->count++] = combined;
    return code;
}
