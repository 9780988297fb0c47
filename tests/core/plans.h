/* A host of boxed numbers behind one lock, as Python's are behind the GIL, and random plans. */
#ifndef SDBS_TESTS_PLANS_H
#define SDBS_TESTS_PLANS_H

#include <sched.h>
#include <string.h>

#include "check.h"
#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/ops/native.h"
#include "core/rows/copy.h"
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

/* A digest that is the same for a row in a table as for the box that the host would make of it. */
static inline uint64_t digest_of_part(const sdbs_row *row, int index) {
    const sdbs_part *parts = row->table->layout->parts;
    uint64_t value = 0;
    if (parts[index].node == SDBS_LEAF)
        memcpy(&value, sdbs_cell_of(row, parts[index].column).data, sizeof value);
    for (int child = index + 1; child < parts[index].end; child = parts[child].end)
        value = sdbs_hash(value, digest_of_part(row, child));
    return value;
}

static inline uint64_t value_of(const sdbs_row *row) {
    if (!row->table)
        return ((const box *)row->handle)->value;
    uint64_t value = row->table->batch_size ? 0 : digest_of_part(row, 0);
    for (int64_t i = 0; i < row->table->batch_size; i++)
        value = sdbs_hash(value, digest_of_part(&(sdbs_row){row->table, {.at = i}, 0}, 0));
    return value;
}

static inline void replace_by_box(sdbs_row *row, uint64_t value, int64_t left) {
    sdbs_row_clear(row);
    row->handle = new_box(value, left);
    /* As a function that lets other threads in. */
    if (value % 8 == 0) {
        leave_host();
        sched_yield();
        enter_host();
    }
}

/* A map's `function` is the position at which it fails, or 0. */
static inline sdbs_code call_box(const sdbs_stage *stage, void *function, sdbs_row *row,
                                 int64_t position, uint64_t key, sdbs_error *error) {
    count_call();
    if (function && (intptr_t)function == position)
        return sdbs_fail_host(error, new_box(0, 0));
    uint64_t value = stage->input_count ? value_of(row) : (uint64_t)position;
    replace_by_box(row, sdbs_hash(value, key), stage->input_count ? (int64_t)(value % 4) : 90);
    return SDBS_OK;
}

static inline sdbs_code test_box(const sdbs_stage *stage, void *function, sdbs_row *row,
                                 int64_t position, uint64_t key, sdbs_error *error) {
    (void)stage, (void)function, (void)position, (void)key, (void)error;
    count_call();
    if (value_of(row) % 3 == 0)
        sdbs_row_clear(row);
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

static inline sdbs_code join_boxes(sdbs_row *rows, int64_t count, void **handle,
                                   sdbs_error *error) {
    (void)error;
    count_call();
    uint64_t value = 0;
    for (int64_t i = 0; i < count; i++)
        value = sdbs_hash(value, value_of(&rows[i]));
    *handle = new_box(value, 0);
    return SDBS_OK;
}

static inline sdbs_code collate_boxes(const sdbs_stage *stage, const sdbs_collator *collator,
                                      sdbs_row *rows, int64_t count, int64_t position,
                                      sdbs_buffers *buffers, void **handle, sdbs_error *error) {
    (void)stage, (void)collator, (void)position, (void)buffers;
    return join_boxes(rows, count, handle, error);
}

/* A table of one column of `words` numbers a row. */
static inline sdbs_table *new_table(void *numbers, int64_t words) {
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_leaf(layout, (sdbs_name){0}, sdbs_numbers_type('u', 8, 1));
    sdbs_table *table = sdbs_table_new(layout = sdbs_layout_finish(layout));
    sdbs_layout_release(layout);
    CHECK(sdbs_table_set_fixed(table, 0, numbers, &words));
    sdbs_table_finish(table);
    return table;
}

static inline sdbs_code tabulate_box(sdbs_row *row, sdbs_error *error) {
    (void)error;
    count_call();
    uint64_t *value = malloc(sizeof *value);
    *value = value_of(row);
    sdbs_row_clear(row);
    row->table = new_table(value, 1);
    CHECK(sdbs_keep(&row->table->keeper, free, value));
    return SDBS_OK;
}

static inline sdbs_code blame_nobody(const sdbs_stage *stage, int64_t position, sdbs_row *row,
                                     sdbs_error *error) {
    (void)stage, (void)position, (void)row;
    count_call();
    return error->code;
}

/* Where the native work last wrote, so that a test can tell whether a batch was copied. */
static _Atomic(void *) latest_output;

/* It fails for about one value in 2,000. A tuple counts as 0. */
static inline sdbs_code hash_natively(const sdbs_native *self, const sdbs_value *input,
                                      uint64_t key, sdbs_native_call *call, sdbs_error *error) {
    (void)self;
    CHECK(!inside_host);
    uint64_t value = 0;
    if (input->cell.data)
        memcpy(&value, input->cell.data, sizeof value);
    uint64_t *output = latest_output = sdbs_native_output(call, &(int64_t){1}, error);
    CHECK(output);
    *output = sdbs_hash(value, key);
    return *output % 2000 ? SDBS_OK : sdbs_fail(error, SDBS_CORRUPT, "a bad row");
}

static inline int64_t weigh_box(void *handle) {
    count_call();
    return (int64_t)(((box *)handle)->value % 100);
}

/* A stage's description: its operation, and its parameters by name. Those not given are zero. */
typedef struct description {
    const char *op;
    int inputs;
    struct {
        const char *name;
        intptr_t value;
    } given[8];
    sdbs_shard shard;
} description;

typedef struct graph {
    description stages[MOST_STAGES];
    int count;
} graph;

static inline description *add_stage(graph *to, const char *op, int inputs) {
    CHECK(to->count < MOST_STAGES);
    to->stages[to->count] = (description){.op = op, .inputs = inputs};
    return &to->stages[to->count++];
}

static inline description *give(description *stage, const char *name, intptr_t value) {
    int place = 0;
    while (stage->given[place].name)
        place++;
    stage->given[place].name = name;
    stage->given[place].value = value;
    return stage;
}

static inline void add_table_of(graph *to, sdbs_table *table, int64_t rows) {
    table->lasting = true;
    give(give(add_stage(to, "table", 0), "table", (intptr_t)table), "length", rows);
}

static inline void add_table(graph *to, int64_t rows) {
    static uint64_t numbers[TABLE_ROWS];
    static sdbs_table *table;
    for (int i = 0; !numbers[TABLE_ROWS - 1]; i++)
        numbers[i] = sdbs_mix((uint64_t)i);
    table = table ? table : new_table(numbers, 1);
    add_table_of(to, table, rows);
}

static inline description *give_native_work(description *stage) {
    static const sdbs_native work = {
        hash_natively, {.axes = 1, .item_bytes = 8, .kind = 'u'}, 8, NULL};
    return give(give(stage, "native", (intptr_t)&work), "whole", true);
}

static inline void add_random_source(graph *to, uint64_t *seed) {
    int64_t kind = random_below(seed, 3), rows = random_below(seed, TABLE_ROWS / 2);
    if (kind == 0)
        add_table(to, rows);
    else if (kind == 1)
        give(add_stage(to, "sequence", 0), "length", rows);
    else
        give(add_stage(to, "expand", 0), "lanes", 1);
}

static inline void add_random_stages(graph *to, uint64_t *seed, int depth, sdbs_gate *gate) {
    static const char *const ops[] = {"map",   "map",         "random_map", "shuffle", "batch",
                                      "batch", "take",        "skip",       "shard",   "repeat",
                                      "zip",   "concatenate", "filter",     "expand",  "native"};
    if (depth == 0) {
        add_random_source(to, seed);
        return;
    }
    const char *op = ops[random_below(seed, sizeof ops / sizeof *ops)];
    int inputs = sdbs_op_named(op)->arity == SDBS_MANY_INPUTS ? 2 + (int)random_below(seed, 2) : 1;
    for (int i = 0; i < inputs; i++)
        add_random_stages(to, seed, i ? depth / 3 : depth - 1, gate);
    int64_t count = 1 + random_below(seed, strcmp(op, "take") == 0 ? 200 : 3);
    bool variant = random_below(seed, 3) == 0, is_map = strcmp(op, "map") == 0;
    description *stage = add_stage(to, op, inputs);
    stage->shard = (sdbs_shard){count, random_below(seed, count), .unit = 1, .least = 1,
                                .remainder = (sdbs_remainder)random_below(seed, 3)};
    if (strcmp(op, "native") == 0)
        give(give_native_work(stage), "random", true);
    else if (strcmp(op, "batch") == 0)
        give(give(stage, "size", variant ? count : 13 * count), "drop_remainder", variant);
    else if (strcmp(op, "shuffle") == 0)
        give(give(stage, "buffer_size", count), "reshuffle", true);
    else if (strcmp(op, "expand") == 0)
        give(give(stage, "lanes", count), "chunked", !variant);
    else if (is_map)
        give(stage, "function", variant ? random_below(seed, 150) : 0);
    else
        give(give(stage, "count", count), "gate", variant ? (intptr_t)gate : 0);
}

static inline void fill_in(sdbs_stage *stage, const description *from) {
    for (const sdbs_parameter *parameter = stage->op->parameters; parameter->name; parameter++) {
        char *to = (char *)stage->own + parameter->offset;
        if (parameter->kind == SDBS_SHARD_PARAMETER)
            memcpy(to, &from->shard, sizeof from->shard);
        for (int i = 0; from->given[i].name; i++) {
            if (strcmp(from->given[i].name, parameter->name) == 0)
                memcpy(to, &from->given[i].value, parameter->kind == SDBS_FLAG_PARAMETER ? 1 : 8);
        }
    }
}

/* Free the plan even if this fails. */
static inline sdbs_code bind_graph(const graph *from, sdbs_plan *plan, sdbs_error *error) {
    static const sdbs_functions functions = {
        .look_up = call_box,
        .map = call_box,
        .random_map = call_box,
        .test = test_box,
        .open = call_box,
        .read_one = read_box,
        .read_chunk = read_box,
        .collate = collate_boxes,
        .make_tuple = join_boxes,
        .tabulate = tabulate_box,
        .blame = blame_nobody,
        .weigh = weigh_box,
    };
    sdbs_code code = sdbs_plan_init(plan, from->count, &functions, error);
    for (int i = 0; i < from->count && !code; i++) {
        sdbs_stage *stage = &plan->stages[i];
        stage->name = from->stages[i].op;
        stage->input_count = from->stages[i].inputs;
        if (!(code = sdbs_stage_init(stage, sdbs_op_named(stage->name), error)))
            fill_in(stage, &from->stages[i]);
    }
    return code ? code : sdbs_plan_link(plan, error);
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

static inline void close_pass(sdbs_pass *pass, sdbs_pool **resting) {
    sdbs_error error = {0};
    CHECK(!sdbs_pass_close(pass, 60 * SDBS_SECOND, NULL, resting, &error));
    leave_host();
    CHECK(boxes_alive == 0);
}

static inline bool starts_alike(const outcome *part, const outcome *whole) {
    return part->count <= whole->count &&
           memcmp(part->digests, whole->digests, (size_t)part->count * sizeof(uint64_t)) == 0;
}

#endif
