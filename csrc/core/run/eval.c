#include "core/run/eval.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/assert.h"
#include "core/base/numbers.h"
#include "core/run/spread.h"

int64_t *sdbs_positions_new(sdbs_context *context, int64_t count) {
    int64_t *positions = reallocarray(NULL, (size_t)sdbs_max(count, 1), sizeof *positions);
    if (!positions)
        sdbs_fail(context->error, SDBS_NO_MEMORY, "no memory for %lld rows at once",
                  (long long)count);
    return positions;
}

sdbs_code sdbs_eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                    int64_t *positions, int64_t count, sdbs_block *out) {
    if (count == 0)
        return SDBS_OK;
    SDBS_ASSERT(stage->indexed && positions[0] >= 0 && positions[0] < stage->length);
    int64_t end = out->count + count;
    sdbs_code code = stage->op->eval(context, stage, epoch_key, positions, count, out);
    SDBS_ASSERT(code ? out->count <= end && context->error->code == code : out->count == end);
    (void)end;
    return code;
}

sdbs_code sdbs_eval_copy(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                         const int64_t *positions, int64_t count, sdbs_block *out) {
    int64_t *copy = sdbs_positions_new(context, count);
    if (!copy)
        return context->error->code;
    memcpy(copy, positions, (size_t)count * sizeof *copy);
    sdbs_code code = sdbs_eval(context, stage, epoch_key, copy, count, out);
    free(copy);
    return code;
}

sdbs_code sdbs_never_indexed(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                             int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key, (void)positions, (void)count, (void)out;
    return sdbs_fail(context->error, SDBS_INVALID, "%s is a stream, and has no positions",
                     stage->name);
}

sdbs_code sdbs_eval_by_transform(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                                 int64_t *positions, int64_t count, sdbs_block *out) {
    /* What a function is given does not reach the batch, so it should not take room there. */
    struct sdbs_landing *landing = out->landing;
    if (stage->traits.effort == SDBS_USER_CODE)
        out->landing = NULL;
    int64_t first = out->count;
    sdbs_code upstream =
        sdbs_eval_copy(context, stage->inputs[0], epoch_key, positions, count, out);
    out->landing = landing;
    sdbs_code code = stage->op->transform(context, stage, epoch_key, positions, out, first);
    return code ? code : upstream;
}

typedef struct spread_eval {
    const sdbs_stage *stage;
    uint64_t epoch_key;
    int64_t *positions;
    const sdbs_block *out; /* has holes for all the rows, from its `count` on */
} spread_eval;

static sdbs_code eval_piece(sdbs_context *context, void *work, int64_t *first, int64_t end) {
    const spread_eval *self = work;
    int64_t place = self->out->count + *first;
    sdbs_block piece = {.landing = self->out->landing,
                        .landing_offset = self->out->landing_offset + place};
    sdbs_code code = sdbs_eval(context, self->stage, self->epoch_key, self->positions + *first,
                               end - *first, &piece);
    if (piece.count)
        memcpy(self->out->rows + place, piece.rows, (size_t)piece.count * sizeof *piece.rows);
    *first += piece.count;
    free(piece.rows);
    return code;
}

sdbs_code sdbs_eval_spread(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           int64_t *positions, int64_t count, sdbs_block *out) {
    sdbs_row_cost *cost = count > 1 && stage->costly ? sdbs_spread_cost(context, stage) : NULL;
    if (!cost)
        return sdbs_eval(context, stage, epoch_key, positions, count, out);
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    if (code)
        return code;
    memset(out->rows + out->count, 0, (size_t)count * sizeof *out->rows);
    spread_eval work = {stage, epoch_key, positions, out};
    sdbs_shared_work shared = {
        eval_piece, &work, count, cost, stage->width, stage->calls_host, stage->pays_per_call};
    int64_t first = out->count, done;
    code = sdbs_share(context, &shared, &done);
    out->count += count;
    sdbs_block_truncate(out, first + done);
    return code;
}
