/* sdbs_eval_picks: elements that are scattered over several inputs. */
#include <stdlib.h>
#include <string.h>

#include "core/base/numbers.h"
#include "core/run/eval.h"

/* Runs of at least this many picks, on average, are not worth regrouping. */
#define LONG_RUN 16

static bool same_source(const sdbs_pick *one, const sdbs_pick *other) {
    return one->input == other->input && one->epoch_key == other->epoch_key;
}

static sdbs_code eval_runs(sdbs_context *context, const sdbs_pick *picks, int64_t count,
                           sdbs_block *out) {
    int64_t *positions = sdbs_positions_new(context, count);
    sdbs_code code = positions ? SDBS_OK : SDBS_NO_MEMORY;
    for (int64_t run = 0, end = 0; run < count && !code; run = end) {
        for (; end < count && same_source(&picks[end], &picks[run]); end++)
            positions[end] = picks[end].position;
        code = sdbs_eval(context, picks[run].input, picks[run].epoch_key, positions + run,
                         end - run, out);
    }
    free(positions);
    return code;
}

/* Links each pick to the next one of the same source, or to `count`. `slots` is a hash table that
 * holds, for each source, its earliest pick so far. */
static void link_picks(const sdbs_pick *picks, int64_t count, int64_t *next, int64_t *slots,
                       uint64_t slot_count) {
    for (uint64_t slot = 0; slot < slot_count; slot++)
        slots[slot] = count;
    for (int64_t i = count - 1; i >= 0; i--) {
        uint64_t slot =
            sdbs_below(sdbs_mix((uintptr_t)picks[i].input ^ picks[i].epoch_key), slot_count);
        while (slots[slot] < count && !same_source(&picks[slots[slot]], &picks[i]))
            slot = slot + 1 < slot_count ? slot + 1 : 0;
        next[i] = slots[slot];
        slots[slot] = i;
    }
}

static sdbs_code eval_groups(sdbs_context *context, const sdbs_pick *picks, int64_t count,
                             sdbs_block *out) {
    if (sdbs_block_reserve(out, count, context->error))
        return context->error->code;
    int64_t *next = sdbs_positions_new(context, 3 * count);
    if (!next)
        return context->error->code;
    link_picks(picks, count, next, next + count, 2 * (uint64_t)count);
    int64_t *positions = next + count; /* the hash table has done its job */
    sdbs_row *rows = memset(out->rows + out->count, 0, (size_t)count * sizeof *rows);
    sdbs_block group = {0};
    sdbs_code code = SDBS_OK;
    /* Each failure lowers `end`, so the error that is left is the earliest. */
    int64_t end = count;
    for (int64_t first = 0; first < end; first++) {
        if (!sdbs_row_is_hole(&rows[first]))
            continue;
        int64_t size = 0, pick;
        for (pick = first; pick < end; pick = next[pick])
            positions[size++] = picks[pick].position;
        sdbs_error failure = {0}, *error = context->error;
        context->error = &failure;
        sdbs_eval(context, picks[first].input, picks[first].epoch_key, positions, size, &group);
        context->error = error;
        pick = first;
        for (int64_t i = 0; i < group.count; i++, pick = next[pick])
            rows[pick] = group.rows[i];
        group.count = 0;
        if (failure.code) {
            code = sdbs_error_move(error, &failure);
            end = pick;
        }
    }
    sdbs_block_free(&group);
    free(next);
    out->count += count;
    sdbs_block_truncate(out, out->count - count + end);
    return code;
}

sdbs_code sdbs_eval_picks(sdbs_context *context, const sdbs_pick *picks, int64_t count,
                          sdbs_block *out) {
    int64_t runs = 1;
    for (int64_t i = 1; i < count; i++)
        runs += !same_source(&picks[i], &picks[i - 1]);
    return (runs <= 2 || runs * LONG_RUN <= count ? eval_runs : eval_groups)(context, picks, count,
                                                                             out);
}
