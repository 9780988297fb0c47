/* range: int64 numbers, which need no memory. */
#include "core/run/context.h"

typedef struct range {
    int64_t start;
    int64_t step;
    int64_t length;
    sdbs_table *table;
} range;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(INTEGER, range, start),
    SDBS_PARAMETER(INTEGER, range, step),
    SDBS_PARAMETER(INTEGER, range, length),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    range *own = stage->own;
    sdbs_measure_as_source(stage, own->length);
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_leaf(layout, (sdbs_name){0}, sdbs_numbers_type('i', sizeof(int64_t), 0));
    layout = sdbs_layout_finish(layout);
    own->table = sdbs_table_new(layout);
    sdbs_layout_release(layout);
    if (!own->table || !sdbs_keep(&stage->keeper, sdbs_table_release, own->table))
        return sdbs_fail_memory(error);
    own->table->columns[0] = (sdbs_column){.storage = SDBS_PLACE, .row_bytes = sizeof(int64_t)};
    own->table->lasting = true;
    sdbs_table_finish(own->table);
    if (own->start == 0 && own->step == 1)
        stage->whole_table = own->table;
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key;
    const range own = *(const range *)stage->own;
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    if (code)
        return code;
    sdbs_row *rows = out->rows + out->count;
    for (int64_t i = 0; i < count; i++) {
        /* Unsigned, since a product may overflow on its way to a sum that does not. */
        uint64_t position = (uint64_t)positions[i];
        uint64_t value = (uint64_t)own.start + position * (uint64_t)own.step;
        rows[i] = (sdbs_row){own.table, {.at = (int64_t)value}, position};
    }
    out->count += count;
    sdbs_context_count(stage, count);
    return SDBS_OK;
}

const sdbs_op sdbs_range_op = {
    .name = "range",
    .arity = SDBS_NO_INPUT,
    .parameters = parameters,
    .size = sizeof(range),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
