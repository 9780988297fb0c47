#include "core/run/segment.h"

#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/run/eval.h"
#include "core/run/transform.h"

static bool is_map(const sdbs_stage *stage) {
    return stage->op == SDBS_OP_MAP || stage->op == SDBS_OP_RANDOM_MAP;
}

static const sdbs_stage *before_maps(const sdbs_stage *stage) {
    while (is_map(stage))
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
    const sdbs_stage *floor = before_maps(reading->stage);
    segment->batch = floor->op == SDBS_OP_BATCH ? floor : NULL;
    sdbs_feed_aim(input, &segment->reading, segment->batch ? floor->inputs[0] : floor);
    sdbs_feed_narrow(input, &segment->reading, segment->batch, 0);
    input->serial = input->reading.stage == reading->stage;
    if (segment->batch)
        input->reading.prefetch = sdbs_multiply_capped(reading->prefetch, floor->count);
    return code;
}

void sdbs_segment_close(sdbs_segment *segment) {
    sdbs_feed_close(&segment->input);
    free(segment->demand);
    free(segment->listed);
}

sdbs_code sdbs_segment_pull(sdbs_segment *segment, sdbs_context *context, int64_t *count,
                            sdbs_block *rows) {
    sdbs_feed *input = &segment->input;
    int64_t size = segment->batch ? segment->batch->count : 1;
    int64_t want = sdbs_multiply_capped(*count, size);
    int64_t waiting = sdbs_feed_fill(input, context, size, want);
    int64_t taken = sdbs_min(want, waiting - waiting % size);
    if (waiting < size && input->end == SDBS_END && segment->batch &&
        !segment->batch->drop_remainder)
        taken = waiting;
    sdbs_code code = sdbs_feed_move(input, context, taken, rows);
    *count = code ? 0 : sdbs_divide_up(taken, size);
    if (taken == 0)
        sdbs_feed_pop(input, waiting);
    return code ? code : sdbs_feed_status(input, context);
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
        code = end > run ? sdbs_eval(context, reading->stage, reading->epoch_key, positions + run,
                                     end - run, out)
                         : sdbs_block_take(out, &(sdbs_row){0}, 1, context->error);
        run = sdbs_max(end, run + 1);
    }
    return code;
}

static sdbs_code run_batches(const sdbs_segment *segment, sdbs_context *context,
                             const int64_t *positions, int64_t count, sdbs_block *rows) {
    int64_t size = segment->batch->count;
    sdbs_block batches = {0};
    sdbs_code code = SDBS_OK;
    for (int64_t i = 0; i < count && !code; i++)
        code = sdbs_combine(context, segment->batch, rows->rows + i * size,
                            sdbs_min(size, rows->count - i * size), positions[i], &batches);
    sdbs_block_free(rows);
    *rows = batches;
    return code;
}

static sdbs_code run_stream(const sdbs_segment *segment, sdbs_context *context,
                            const int64_t *positions, int64_t count, sdbs_block *rows) {
    const sdbs_reading *reading = &segment->reading;
    int64_t size = segment->batch ? segment->batch->count : 1;
    /* One hole is enough to keep a batch from being made. */
    for (int64_t i = 0; reading->demand && i < count; i++) {
        if (!sdbs_demanded(reading->demand, positions[i]))
            sdbs_row_clear(&rows->rows[i * size]);
    }
    sdbs_code code =
        segment->batch ? run_batches(segment, context, positions, count, rows) : SDBS_OK;
    for (const sdbs_stage *map = before_maps(reading->stage) + 1; map <= reading->stage; map++) {
        sdbs_code earlier = sdbs_apply(context, map, reading->epoch_key, positions, rows, 0);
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
        positions[i] = segment->listed ? segment->listed[first + i] : first + i;
    sdbs_code code = segment->reading.stage->indexed
                         ? run_indexed(segment, context, positions, count, rows)
                         : run_stream(segment, context, positions, count, rows);
    free(positions);
    return code;
}
