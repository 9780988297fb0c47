/* A host of boxed numbers behind one lock, as Python's are behind the GIL, and random plans. */
#ifndef SDBS_TESTS_PLANS_H
#define SDBS_TESTS_PLANS_H

#include <sched.h>
#include <string.h>

#include "check.h"
#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/rows/gather.h"
#include "core/run/pass.h"

#define MOST_STAGES 256
#define TABLE_ROWS 700

typedef struct box {
    uint64_t value;
    int64_t left; /* of an iterator */
} box;

static pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool inside_host;
static atomic_long boxes_alive;
static long host_calls; /* under host_lock, so TSan sees a call from outside */

static inline void enter_host(void) {
    if (!inside_host)
        pthread_mutex_lock(&host_lock);
    inside_host = true;
}

static inline void leave_host(void) {
    if (inside_host)
        pthread_mutex_unlock(&host_lock);
    inside_host = false;
}

static inline void count_call(void) {
    CHECK(inside_host);
    host_calls++;
}

static inline box *new_box(uint64_t value, int64_t left) {
    box *made = aligned_alloc(sizeof *made, sizeof *made);
    *made = (box){value, left};
    boxes_alive++;
    return made;
}

static inline void release_box(void *handle) {
    count_call();
    free(handle);
    boxes_alive--;
}

static inline sdbs_code never_interrupted(sdbs_error *error) {
    (void)error;
    CHECK(!inside_host);
    return SDBS_OK;
}

static inline void install_box_host(void) {
    static const sdbs_host host = {enter_host, leave_host, release_box, never_interrupted,
                                   leave_host};
    sdbs_host_install(&host);
}

static inline uint64_t value_of(const sdbs_row *row) {
    if (!row->table)
        return ((const box *)row->handle)->value;
    uint64_t value = 0;
    if (!row->table->batch_size)
        sdbs_gather_row((char *)&value, row, 0);
    for (int64_t i = 0; i < row->table->batch_size; i++)
        value = sdbs_hash(value, ((const uint64_t *)row->table->columns[0].data)[i]);
    return value;
}

/* A map fails at the position in its `stop`, unless that is 0. */
static inline sdbs_code call_box(const sdbs_stage *stage, sdbs_row *row, int64_t position,
                                 uint64_t key, sdbs_error *error) {
    count_call();
    if (stage->op == SDBS_OP_MAP && stage->stop && stage->stop == position)
        return sdbs_fail_host(error, new_box(0, 0));
    uint64_t value = stage->input_count ? value_of(row) : (uint64_t)position;
    if (stage->op == SDBS_OP_FILTER && value % 3)
        return SDBS_OK;
    sdbs_row_clear(row);
    if (stage->op != SDBS_OP_FILTER)
        row->handle =
            new_box(sdbs_hash(value, key), stage->input_count ? (int64_t)(value % 4) : 90);
    /* As a function that lets other threads in. */
    if (value % 8 == 0) {
        leave_host();
        sched_yield();
        enter_host();
    }
    return SDBS_OK;
}

static inline sdbs_code read_box(const sdbs_stage *stage, void *iterator, int64_t position,
                                 sdbs_block *out, sdbs_error *error) {
    (void)stage, (void)position;
    count_call();
    box *from = iterator;
    if (from->left == 0)
        return SDBS_END;
    sdbs_code code = sdbs_block_reserve(out, 1, error);
    if (!code)
        out->rows[out->count++] = (sdbs_row){.handle = new_box(from->value + from->left--, 0)};
    return code;
}

static inline sdbs_code combine_boxes(const sdbs_stage *stage, sdbs_row *rows, int64_t count,
                                      int64_t position, sdbs_buffers *buffers, void **handle,
                                      sdbs_error *error) {
    (void)stage, (void)position, (void)buffers, (void)error;
    count_call();
    uint64_t value = 0;
    for (int64_t i = 0; i < count; i++)
        value = sdbs_hash(value, value_of(&rows[i]));
    *handle = new_box(value, 0);
    return SDBS_OK;
}

static inline int64_t weigh_box(void *handle) {
    count_call();
    return (int64_t)(((box *)handle)->value % 100);
}

typedef struct graph {
    sdbs_stage stages[MOST_STAGES];
    int count;
} graph;

static inline sdbs_stage *add_stage(graph *to, sdbs_op op, int inputs, int64_t count) {
    CHECK(to->count < MOST_STAGES);
    sdbs_stage *stage = &to->stages[to->count++];
    *stage = (sdbs_stage){.op = op, .input_count = inputs, .name = "a stage", .count = count};
    return stage;
}

static inline void add_table(graph *to, int64_t rows) {
    static uint64_t numbers[TABLE_ROWS];
    static const sdbs_layout layout = {.signature = 1, .column_count = 1};
    static sdbs_column column = {
        .data = (char *)numbers, .row_stride = 8, .row_bytes = 8, .item_bytes = 8};
    static sdbs_table table = {&layout, &column, 0};
    for (int i = 0; !numbers[TABLE_ROWS - 1]; i++)
        numbers[i] = sdbs_mix((uint64_t)i);
    sdbs_stage *stage = add_stage(to, SDBS_OP_TABLE, 0, rows);
    stage->table = &table;
    stage->step = 1;
}

static inline void add_random_stages(graph *to, uint64_t *seed, int depth, sdbs_gate *gate) {
    static const sdbs_op ops[] = {
        SDBS_OP_MAP,         SDBS_OP_MAP,    SDBS_OP_RANDOM_MAP, SDBS_OP_SHUFFLE, SDBS_OP_BATCH,
        SDBS_OP_TAKE,        SDBS_OP_SKIP,   SDBS_OP_SHARD,      SDBS_OP_REPEAT,  SDBS_OP_ZIP,
        SDBS_OP_CONCATENATE, SDBS_OP_FILTER, SDBS_OP_EXPAND};
    if (depth == 0) {
        int64_t kind = random_below(seed, 3), rows = random_below(seed, TABLE_ROWS / 2);
        if (kind == 0)
            add_table(to, rows);
        else if (kind == 1)
            add_stage(to, SDBS_OP_SEQUENCE, 0, rows);
        else
            add_stage(to, SDBS_OP_EXPAND, 0, 1)->one_thread = true;
        return;
    }
    sdbs_op op = ops[random_below(seed, sizeof ops / sizeof *ops)];
    int inputs = op == SDBS_OP_ZIP || op == SDBS_OP_CONCATENATE ? 2 : 1;
    for (int i = 0; i < inputs; i++)
        add_random_stages(to, seed, i ? depth / 2 : depth - 1, gate);
    int64_t count = 1 + random_below(seed, op == SDBS_OP_TAKE ? 200 : 3);
    sdbs_stage *stage = add_stage(to, op, inputs, count);
    bool variant = random_below(seed, 3) == 0;
    stage->reshuffle = op == SDBS_OP_SHUFFLE;
    stage->drop_remainder = variant;
    stage->one_thread = op == SDBS_OP_EXPAND && variant;
    stage->gate = op == SDBS_OP_RANDOM_MAP && variant ? gate : NULL;
    stage->stop = op == SDBS_OP_MAP && variant ? random_below(seed, 150) : 0;
    stage->shard = (sdbs_shard){count, random_below(seed, count), .unit = 1, .least = 1,
                                .remainder = (sdbs_remainder)random_below(seed, 3)};
}

/* Free the plan even if this fails. */
static inline sdbs_code bind_graph(const graph *from, sdbs_plan *plan, sdbs_error *error) {
    static const sdbs_functions functions = {call_box, read_box, combine_boxes, weigh_box, NULL};
    sdbs_code code = sdbs_plan_init(plan, from->count, &functions, error);
    if (code)
        return code;
    memcpy(plan->stages, from->stages, (size_t)from->count * sizeof *from->stages);
    return sdbs_plan_link(plan, error);
}

/* What a pass gave: a digest of each element, and how it ended. */
typedef struct outcome {
    uint64_t digests[4096];
    int64_t count;
    sdbs_code code;
} outcome;

static inline void read_pass(sdbs_pass *pass, int64_t most, outcome *out) {
    int64_t room = sizeof out->digests / sizeof *out->digests;
    sdbs_error error = {0};
    sdbs_block block = {0};
    out->count = out->code = 0;
    while (!out->code && out->count < sdbs_min(most, room)) {
        out->code = sdbs_pass_next(pass, &block, &error);
        for (int64_t i = 0; i < block.count && out->count < room; i++)
            out->digests[out->count++] = value_of(&block.rows[i]);
        sdbs_block_truncate(&block, 0);
    }
    CHECK(out->code <= SDBS_END || error.code == out->code);
    if (out->count == room)
        out->code = SDBS_OK;
    sdbs_block_free(&block);
    sdbs_error_clear(&error);
}

static inline void close_pass(sdbs_pass *pass) {
    sdbs_error error = {0};
    CHECK(!sdbs_pass_close(pass, 60 * SDBS_SECOND, NULL, &error));
    leave_host();
    CHECK(boxes_alive == 0);
}

static inline bool starts_alike(const outcome *part, const outcome *whole) {
    return part->count <= whole->count &&
           memcmp(part->digests, whole->digests, (size_t)part->count * sizeof(uint64_t)) == 0;
}

#endif
