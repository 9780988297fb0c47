#include "core/run/segment.h"

#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/run/eval.h"
#include "core/run/excuse.h"

static const sdbs_stage *before_transforms(const sdbs_stage *stage) {
    while (stage->op->transform && !stage->indexed)
        stage = stage->inputs[0];
    return stage;
}

sdbs_code sdbs_segment_init(sdbs_segment *segment, const sdbs_reading *reading, sdbs_error *error) {
    *segment = (sdbs_segment){.reading = *reading};
    sdbs_code code = sdbs_demand_copy(reading->demand, &segment->demand, error);
    segment->reading.demand = segment->demand;
    if (reading->stage->indexed)
        return code;
    sdbs_feed *input = &segment->input;
    const sdbs_stage *floor = before_transforms(reading->stage);
    segment->batch = floor->op->grouping ? floor : NULL;
    segment->batch_size = segment->batch ? floor->op->grouping->size(floor) : 1;
    sdbs_feed_aim(input, &segment->reading, segment->batch ? floor->inputs[0] : floor);
    sdbs_feed_narrow(input, &segment->reading, (sdbs_demand){.group = segment->batch_size});
    input->serial = input->reading.stage == reading->stage;
    input->reading.prefetch = sdbs_multiply_capped(reading->prefetch, segment->batch_size);
    return code;
}

void sdbs_segment_close(sdbs_segment *segment) {
    sdbs_feed_close(&segment->input);
    free(segment->demand);
}

sdbs_code sdbs_segment_pull(sdbs_segment *segment, sdbs_context *context, int64_t *count,
                            sdbs_block *rows) {
    sdbs_feed *input = &segment->input;
    int64_t size = segment->batch_size;
    int64_t want = sdbs_multiply_capped(*count, size);
    int64_t waiting = sdbs_feed_fill(input, context, size, want);
    int64_t taken = sdbs_min(want, waiting - waiting % size);
    if (waiting < size && input->end == SDBS_END && segment->batch &&
        !segment->batch->op->grouping->drops_remainder(segment->batch))
        taken = waiting;
    sdbs_code code = sdbs_feed_move(input, context, taken, rows);
    *count = code ? 0 : sdbs_divide_up(taken, size);
    if (taken == 0)
        sdbs_feed_pop(input, waiting);
    return code ? code : sdbs_feed_status(input, context);
}

static sdbs_code eval_run(const sdbs_reading *reading, sdbs_context *context, int64_t *positions,
                          int64_t count, sdbs_block *out) {
    const sdbs_stage *stage = reading->stage;
    return stage->excuser ? sdbs_eval_mending(context, stage, reading->epoch_key, positions, count,
                                              sdbs_mend_with_hole, stage, out)
                          : sdbs_eval(context, stage, reading->epoch_key, positions, count, out);
}

/* Evaluates each run of demanded positions, with holes between. */
static sdbs_code run_indexed(const sdbs_segment *segment, sdbs_context *context, int64_t *positions,
                             int64_t count, sdbs_block *out) {
    const sdbs_reading *reading = &segment->reading;
    sdbs_code code = SDBS_OK;
    for (int64_t run = 0; run < count && !code;) {
        int64_t end = reading->demand ? run : count;
        while (end < count && sdbs_demanded(reading->demand, positions[end]))
            end++;
        code = end > run ? eval_run(reading, context, positions + run, end - run, out)
                         : sdbs_block_take(out, &(sdbs_row){0}, 1, context->error);
        run = sdbs_max(end, run + 1);
    }
    return code;
}

static sdbs_code run_batches(const sdbs_segment *segment, sdbs_context *context,
                             const int64_t *positions, int64_t count, sdbs_block *rows) {
    int64_t size = segment->batch_size;
    sdbs_block batches = {0};
    sdbs_code code = SDBS_OK;
    for (int64_t i = 0; i < count && !code; i++) {
        code = segment->batch->op->grouping->combine(context, segment->batch, rows->rows + i * size,
                                                     sdbs_min(size, rows->count - i * size),
                                                     positions[i], &batches);
        if (code)
            code = sdbs_mend_with_hole(context, segment->batch, positions[i], 0, &batches);
    }
    sdbs_block_free(rows);
    *rows = batches;
    return code;
}

static sdbs_code run_stream(const sdbs_segment *segment, sdbs_context *context,
                            const int64_t *positions, int64_t count, sdbs_block *rows) {
    const sdbs_reading *reading = &segment->reading;
    int64_t size = segment->batch_size;
    /* One hole is enough to keep a batch from being made. */
    for (int64_t i = 0; reading->demand && i < count; i++) {
        if (!sdbs_demanded(reading->demand, positions[i]))
            sdbs_row_clear(&rows->rows[i * size]);
    }
    sdbs_code code =
        segment->batch ? run_batches(segment, context, positions, count, rows) : SDBS_OK;
    for (const sdbs_stage *stage = before_transforms(reading->stage) + 1; stage <= reading->stage;
         stage++) {
        sdbs_code earlier =
            stage->op->transform(context, stage, reading->epoch_key, positions, rows, 0);
        code = earlier ? earlier : code;
    }
    return code;
}

sdbs_code sdbs_segment_run(const sdbs_segment *segment, sdbs_context *context, int64_t first,
                           int64_t count, sdbs_block *rows) {
    int64_t *positions = sdbs_positions_new(context, count);
    if (!positions) {
        sdbs_block_truncate(rows, 0);
        return SDBS_NO_MEMORY;
    }
    for (int64_t i = 0; i < count; i++)
        positions[i] = first + i;
    sdbs_code code = segment->reading.stage->indexed
                         ? run_indexed(segment, context, positions, count, rows)
                         : run_stream(segment, context, positions, count, rows);
    free(positions);
    return code;
}
