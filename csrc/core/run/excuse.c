#include "core/run/excuse.h"

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/run/eval.h"

void sdbs_count_made(const sdbs_stage *excuser, int64_t count) {
    const sdbs_excuser *own = excuser->own;
    atomic_fetch_add_explicit((atomic_int_least64_t *)own->made.data, count, memory_order_relaxed);
}

sdbs_code sdbs_judge(sdbs_context *context, const sdbs_stage *excuser, int64_t tried) {
    if (sdbs_context_cancelled(context))
        return context->error->code;
    const sdbs_excuser *own = excuser->own;
    int64_t made = *(const atomic_int_least64_t *)own->made.data;
    sdbs_host_enter();
    return context->plan->functions->judge(own->judge, made, tried, context->error);
}

sdbs_code sdbs_excuse(sdbs_context *context, const sdbs_stage *stage, int64_t position) {
    sdbs_code code = context->error->code;
    for (stage = stage->excuser; stage && code; stage = stage->excuser)
        code = sdbs_judge(context, stage, position + 1);
    return code;
}

sdbs_code sdbs_eval_mending(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                            const int64_t *positions, int64_t count, sdbs_mend *mend,
                            const void *mender, sdbs_block *out) {
    int64_t first = out->count, mended = first, step = count;
    for (int64_t done = 0; done < count; done = out->count - first) {
        step = sdbs_min(step, count - done);
        sdbs_code code = sdbs_eval_copy(context, stage, epoch_key, positions + done, step, out);
        /* A failure wastes what earlier stages did for the rows behind it. Starting again with
         * small steps keeps that in proportion to the rows that were made. */
        step = code ? 1 : 2 * step;
        if (!code)
            continue;
        int64_t failed = out->count - first;
        if (failed == count ||
            (code = mend(context, mender, positions[failed], out->count - mended, out)))
            return code;
        mended = out->count;
    }
    return SDBS_OK;
}

sdbs_code sdbs_mend_with_hole(sdbs_context *context, const void *stage, int64_t position,
                              int64_t made, sdbs_block *out) {
    (void)made;
    sdbs_code code = sdbs_excuse(context, stage, position);
    return code ? code : sdbs_block_take(out, &(sdbs_row){0}, 1, context->error);
}
