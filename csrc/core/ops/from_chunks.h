/* The sources whose rows lie in the chunks of files. */
#ifndef SDBS_OPS_FROM_CHUNKS_H
#define SDBS_OPS_FROM_CHUNKS_H

#include "core/files/pool.h"
#include "core/plan/plan.h"

extern const sdbs_op sdbs_records_op, sdbs_table_chunks_op;

/* The `own` of each begins with its pool, which is NULL while the stage is unsized. */
static inline sdbs_pool *sdbs_pool_of(const sdbs_stage *stage) {
    bool has_one = stage->op == &sdbs_records_op || stage->op == &sdbs_table_chunks_op;
    return has_one ? *(sdbs_pool *const *)stage->own : NULL;
}

/* For their `measure`. Their input is the list of files, which the host has already read. */
static inline void sdbs_measure_chunks(sdbs_stage *stage) {
    sdbs_pool *pool = sdbs_pool_of(stage);
    sdbs_measure_as_source(stage, pool ? pool->rows : 0);
    stage->unsized = !pool;
    if (pool)
        sdbs_pool_begin_pass(pool);
}

#endif
