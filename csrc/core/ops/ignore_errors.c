/* ignore_errors: indexed data gets another element in the place of one that fails. A stream goes
 * without it: see run/excuse.h. */
#include "core/plan/fillers.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"
#include "core/run/excuse.h"

/* Ends the search in data of which nothing is good, where the limit allows any share to fail. */
#define MOST_STAND_INS 1000

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(OBJECT, sdbs_excuser, judge),
    SDBS_PARAMETER(MEMORY, sdbs_excuser, made),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_EXCUSES};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    const sdbs_excuser *own = stage->own;
    if (!own->judge || own->made.bytes != sizeof(int64_t))
        return sdbs_fail(error, SDBS_INVALID, "%s lacks its judge or its counter", stage->name);
    stage->counted = stage->indexed;
    return SDBS_OK;
}

/* Any position but the one that failed. Saved states rely on this choice: it must never change. */
static int64_t stand_in_for(int64_t position, int attempt, int64_t length) {
    uint64_t key = sdbs_hash(sdbs_hash(SDBS_FILLER_MARK, (uint64_t)position), (uint64_t)attempt);
    int64_t other = (int64_t)sdbs_below(key, (uint64_t)length - 1);
    return other + (other >= position);
}

typedef struct replacing {
    const sdbs_stage *stage;
    uint64_t epoch_key;
    int64_t *counted; /* how many rows of this evaluation the judge knows of */
} replacing;

static sdbs_code replace(sdbs_context *context, const void *mender, int64_t position, int64_t made,
                         sdbs_block *out) {
    const replacing *self = mender;
    const sdbs_stage *stage = self->stage;
    sdbs_count_made(stage, made);
    *self->counted += made;
    for (int attempt = 0; stage->length > 1 && attempt < MOST_STAND_INS; attempt++) {
        if (sdbs_judge(context, stage, 0))
            break;
        int64_t other = stand_in_for(position, attempt, stage->length), place = out->count;
        if (!sdbs_eval(context, stage->inputs[0], self->epoch_key, &other, 1, out)) {
            sdbs_mark_filler(&out->rows[place]);
            sdbs_count_made(stage, 1);
            ++*self->counted;
            return SDBS_OK;
        }
        sdbs_block_truncate(out, place);
    }
    return context->error->code;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    int64_t first = out->count, counted = 0;
    sdbs_code code = sdbs_eval_mending(context, stage->inputs[0], epoch_key, positions, count,
                                       replace, &(replacing){stage, epoch_key, &counted}, out);
    sdbs_count_made(stage, out->count - first - counted);
    sdbs_context_count(stage, out->count - first);
    return code;
}

/* Its feed demands every row, since only running them all tells which are left. */
static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    sdbs_feed *input = &((sdbs_fed_cursor *)cursor)->input;
    const sdbs_stage *stage = cursor->reading.stage;
    if (!input->reading.stage)
        sdbs_feed_aim(input, &cursor->reading, stage->inputs[0]);
    int64_t count = sdbs_min(want, sdbs_feed_fill(input, context, 1, want));
    sdbs_count_made(stage, count);
    sdbs_context_count(stage, count);
    sdbs_code code = sdbs_feed_move(input, context, count, out);
    return code ? code : sdbs_feed_status(input, context);
}

static const sdbs_cursor_type dropping_cursor = {sizeof(sdbs_fed_cursor), next,
                                                 sdbs_fed_cursor_close};

/* A shard stays after it, so that stand-ins come from all of the data. */
const sdbs_op sdbs_ignore_errors_op = {
    .name = "ignore_errors",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(sdbs_excuser),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &dropping_cursor,
    .move_shard = sdbs_shard_stays,
};
