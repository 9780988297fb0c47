/* batch: one element of each `size` rows. */
#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/rows/landing.h"
#include "core/run/collate.h"
#include "core/run/eval.h"

typedef struct batch {
    int64_t size;
    bool drop_remainder;
    void *collate;
    void *pad;
    sdbs_collator collator;
} batch;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(INTEGER, batch, size),
    SDBS_PARAMETER(FLAG, batch, drop_remainder),
    SDBS_PARAMETER(OBJECT, batch, collate),
    SDBS_PARAMETER(OBJECT, batch, pad),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const batch *own = stage->own;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS,
                         own->collate ? SDBS_USER_CODE : SDBS_MOVES_ROWS, .role = SDBS_GROUPS_ROWS};
}

static int64_t size_of(const sdbs_stage *stage) {
    return ((const batch *)stage->own)->size;
}

static bool drops_remainder(const sdbs_stage *stage) {
    return ((const batch *)stage->own)->drop_remainder;
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    batch *own = stage->own;
    if (own->size < 1)
        return sdbs_fail(error, SDBS_INVALID, "%s needs a size of 1 or more", stage->name);
    int64_t rows = stage->counted ? sdbs_min(own->size, stage->length) : own->size;
    stage->row_bytes = sdbs_multiply_capped(stage->row_bytes, rows);
    stage->length =
        own->drop_remainder ? stage->length / own->size : sdbs_divide_up(stage->length, own->size);
    own->collator.collate = own->collate;
    own->collator.pad = own->pad;
    return sdbs_collator_init(&own->collator, &stage->keeper, error);
}

static sdbs_code combine(sdbs_context *context, const sdbs_stage *stage, sdbs_row *rows,
                         int64_t count, int64_t position, sdbs_block *out) {
    return sdbs_make_batch(context, stage, &((batch *)stage->own)->collator,
                           (sdbs_members){.rows = rows, .count = count}, position, out);
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const batch *own = stage->own;
    const sdbs_stage *input = stage->inputs[0];
    int64_t *members = sdbs_positions_new(context, sdbs_min(own->size, input->length));
    sdbs_code code = members ? SDBS_OK : SDBS_NO_MEMORY;
    sdbs_landing landing = {.buffers = context->buffers};
    sdbs_block rows = {.landing = own->collate ? NULL : &landing};
    for (int64_t i = 0; i < count && !code; i++) {
        int64_t first = positions[i] * own->size;
        int64_t size = landing.size = sdbs_min(own->size, input->length - first);
        for (int64_t j = 0; j < size; j++)
            members[j] = first + j;
        code = sdbs_eval_spread(context, input, epoch_key, members, size, &rows);
        if (!code)
            code = combine(context, stage, rows.rows, size, positions[i], out);
        sdbs_block_truncate(&rows, 0);
        sdbs_landing_clear(&landing);
    }
    sdbs_block_free(&rows);
    free(members);
    return code;
}

/* Above a batch, a shard deals whole batches' worth of rows. */
static bool move_shard(const sdbs_stage *stage, sdbs_shard *shard) {
    const batch *own = stage->own;
    int64_t unit;
    if (__builtin_mul_overflow(shard->unit, own->size, &unit))
        return false;
    shard->unit = unit;
    shard->least = (shard->least - 1) * own->size + (own->drop_remainder ? own->size : 1);
    return true;
}

static const sdbs_grouping grouping = {size_of, drops_remainder, combine};

const sdbs_op sdbs_batch_op = {
    .name = "batch",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(batch),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .grouping = &grouping,
    .move_shard = move_shard,
};
