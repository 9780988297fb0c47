/* table: the rows of columns in memory. */
#include "core/run/context.h"

typedef struct source {
    sdbs_table *table;
    int64_t length;
    sdbs_memory places; /* if given, the place of each element, which the host has checked */
} source;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(TABLE, source, table),
    SDBS_PARAMETER(INTEGER, source, length),
    SDBS_PARAMETER(MEMORY, source, places),
    {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    const source *own = stage->own;
    if (!own->table || (own->places.data && own->places.bytes / 8 != own->length))
        return sdbs_fail(error, SDBS_INVALID, "%s lacks its columns or places", stage->name);
    sdbs_measure_as_source(stage, own->length);
    stage->calls_host = own->table->layout->has_objects;
    for (int i = 0; i < own->table->layout->column_count; i++)
        stage->row_bytes += own->table->columns[i].row_bytes;
    stage->whole_table = own->places.data ? NULL : own->table;
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key;
    const source *own = stage->own;
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    if (code)
        return code;
    sdbs_row *rows = out->rows + out->count;
    sdbs_table *table = own->table;
    for (int64_t i = 0; i < count; i++)
        rows[i] = (sdbs_row){table, {.at = positions[i]}, (uint64_t)positions[i]};
    const int64_t *places = own->places.data;
    for (int64_t i = 0; places && i < count; i++)
        rows[i].at = places[positions[i]];
    out->count += count;
    sdbs_context_count(stage, count);
    return SDBS_OK;
}

const sdbs_op sdbs_table_op = {
    .name = "table",
    .arity = SDBS_NO_INPUT,
    .parameters = parameters,
    .size = sizeof(source),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
