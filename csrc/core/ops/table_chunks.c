/* from_parquet: rows of the tables that the host decodes from chunks. */
#include "core/files/tables.h"
#include "core/ops/from_chunks.h"
#include "core/run/context.h"

typedef struct table_chunks {
    sdbs_pool *pool;
} table_chunks;

static const sdbs_parameter parameters[] = {SDBS_PARAMETER(POINTER, table_chunks, pool), {0}};

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){.randomness = SDBS_NOT_RANDOM,
                         .origins = SDBS_KEEPS_ORIGINS,
                         .effort = SDBS_HOST_WORK,
                         .role = SDBS_READS_FILES};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    sdbs_measure_chunks(stage);
    return SDBS_OK;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key;
    int64_t start = sdbs_context_begin(context, stage);
    sdbs_code code = sdbs_tables_read(sdbs_pool_of(stage), positions, count, out, context->error);
    sdbs_context_charge(context, stage, count, start);
    return code;
}

const sdbs_op sdbs_table_chunks_op = {
    .name = "table_chunks",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(table_chunks),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
