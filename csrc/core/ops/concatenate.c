/* concatenate: any number of inputs, one after another. */
#include <stdlib.h>

#include "core/base/assert.h"
#include "core/plan/keys.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

/* With more inputs than this, their tables' rows are not counted one input at a time. */
#define MOST_METERED_INPUTS 64
#define GUIDES_PER_INPUT 8

typedef struct part {
    int64_t start;
    sdbs_table *table;   /* the input's whole table, if it has one */
    uint64_t origin_key; /* the half of sdbs_in_part that is the same for all its rows */
} part;

typedef struct concatenation {
    part *parts; /* and one more, which starts at the end */
    /* guides[position >> shift] is the part in which that stretch of positions begins, so that a
     * search takes a step or two however many parts there are. */
    int *guides;
    int shift;
    bool only_tables;
} concatenation;

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_MAKES_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE};
}

static bool make_guides(sdbs_stage *stage) {
    concatenation *own = stage->own;
    while (stage->length >> own->shift > (int64_t)GUIDES_PER_INPUT * stage->input_count)
        own->shift++;
    int64_t stretches = (stage->length >> own->shift) + 1;
    if (!(own->guides = sdbs_keep_memory(&stage->keeper, stretches + 1, sizeof *own->guides)))
        return false;
    int last = stage->input_count - 1, index = 0;
    for (int64_t stretch = 0; stretch < stretches; stretch++) {
        while (index < last && own->parts[index + 1].start <= stretch << own->shift)
            index++;
        own->guides[stretch] = index;
    }
    own->guides[stretches] = last;
    return true;
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    concatenation *own = stage->own;
    if (!(own->parts = sdbs_keep_memory(&stage->keeper, stage->input_count + 1, sizeof(part))))
        return sdbs_fail_memory(error);
    bool overflowed = false;
    own->only_tables = true;
    stage->length = 0;
    for (int i = 0; i < stage->input_count; i++) {
        const sdbs_stage *input = stage->inputs[i];
        own->parts[i] = (part){stage->length, input->whole_table,
                               sdbs_mix(sdbs_hash(stage->salt, (uint64_t)i))};
        own->only_tables &= input->whole_table != NULL;
        overflowed |= input->length > INT64_MAX - stage->length;
        stage->length = sdbs_add_capped(stage->length, input->length);
        stage->endless |= input->endless;
    }
    own->parts[stage->input_count] = (part){.start = stage->length};
    if (overflowed && !stage->endless)
        return sdbs_too_long(stage, error);
    return make_guides(stage) ? SDBS_OK : sdbs_fail_memory(error);
}

static inline int part_of(const concatenation *own, int64_t position) {
    const int *guide = &own->guides[position >> own->shift];
    int low = guide[0], high = guide[1];
    /* Many small parts can share a stretch. */
    while (high - low > 1) {
        int middle = (low + high + 1) / 2;
        if (own->parts[middle].start <= position)
            low = middle;
        else
            high = middle - 1;
    }
    return own->parts[high].start <= position ? high : low;
}

/* Shuffled shards of arrays would otherwise cost a call to an input for nearly every row. */
static sdbs_code eval_tables(sdbs_context *context, const sdbs_stage *stage,
                             const int64_t *positions, int64_t count, sdbs_block *out) {
    const concatenation own = *(const concatenation *)stage->own;
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    if (code)
        return code;
    sdbs_row *rows = out->rows + out->count;
    int64_t calls[MOST_METERED_INPUTS] = {0};
    for (int64_t i = 0; i < count; i++) {
        int index = part_of(&own, positions[i]);
        const part *from = &own.parts[index];
        int64_t at = positions[i] - from->start;
        uint64_t origin = index ? sdbs_mix(from->origin_key ^ (uint64_t)at) : (uint64_t)at;
        SDBS_ASSERT(origin == sdbs_in_part(stage, index, (uint64_t)at));
        rows[i] = (sdbs_row){from->table, {.at = at}, origin};
        calls[(unsigned)index % MOST_METERED_INPUTS]++;
    }
    out->count += count;
    for (int i = 0; stage->input_count <= MOST_METERED_INPUTS && i < stage->input_count; i++) {
        if (calls[i])
            sdbs_context_count(stage->inputs[i], calls[i]);
    }
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const concatenation *own = stage->own;
    if (own->only_tables)
        return eval_tables(context, stage, positions, count, out);
    sdbs_pick *picks = reallocarray(NULL, (size_t)count, sizeof *picks);
    if (!picks)
        return sdbs_fail_memory(context->error);
    for (int64_t i = 0; i < count; i++) {
        int index = part_of(own, positions[i]);
        picks[i] =
            (sdbs_pick){stage->inputs[index], epoch_key, positions[i] - own->parts[index].start};
    }
    int64_t first = out->count;
    sdbs_code code = sdbs_eval_picks(context, picks, count, out);
    for (int64_t i = first; i < out->count; i++)
        out->rows[i].origin =
            sdbs_in_part(stage, part_of(own, positions[i - first]), out->rows[i].origin);
    free(picks);
    return code;
}

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    sdbs_chain *chain = (sdbs_chain *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    if (chain->part == stage->input_count)
        return SDBS_END;
    return sdbs_chain_next(chain, context, stage->inputs[chain->part], cursor->reading.epoch_key,
                           want, out);
}

static const sdbs_cursor_type chain_cursor = {sizeof(sdbs_chain), next, sdbs_fed_cursor_close};

const sdbs_op sdbs_concatenate_op = {
    .name = "concatenate",
    .arity = SDBS_MANY_INPUTS,
    .parameters = sdbs_no_parameters,
    .size = sizeof(concatenation),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &chain_cursor,
    .move_shard = sdbs_shard_stays,
};
