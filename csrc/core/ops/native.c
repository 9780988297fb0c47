#include "core/ops/native.h"

#include <stdio.h>
#include <string.h>

#include "core/base/assert.h"
#include "core/base/host.h"
#include "core/plan/keys.h"
#include "core/rows/landing.h"
#include "core/run/calls.h"
#include "core/run/excuse.h"

typedef struct native {
    const sdbs_native *native;
    /* The field: the whole element, or else a mapping's `key` if that is given, or a tuple's
     * `index`. */
    bool whole;
    const char *key;
    int64_t index;
    void *ask;
    bool random;
    uint64_t seed;
} native;

struct sdbs_native_call {
    sdbs_context *context;
    const sdbs_stage *stage;
    sdbs_block *block;
    int64_t index;  /* of the row in the block */
    int part;       /* of the row that is replaced */
    int input_part; /* that, or a child of it */
    /* The output's layout, kept from row to row while their own has this signature. */
    sdbs_layout *layout;
    uint64_t signature;
    sdbs_table *output;
    sdbs_block answers;
};

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(POINTER, native, native), SDBS_PARAMETER(FLAG, native, whole),
    SDBS_PARAMETER(TEXT, native, key),       SDBS_PARAMETER(INTEGER, native, index),
    SDBS_PARAMETER(OBJECT, native, ask),     SDBS_PARAMETER(FLAG, native, random),
    SDBS_PARAMETER(SEED, native, seed),      {0},
};

static sdbs_traits traits(const sdbs_stage *stage) {
    const native *own = stage->own;
    return (sdbs_traits){own->random ? SDBS_RANDOM_EACH_EPOCH : SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS,
                         SDBS_NATIVE_WORK, SDBS_NO_ROLE, .seed = own->seed};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    const native *own = stage->own;
    if (!own->native && !stage->unsized)
        return sdbs_fail(error, SDBS_INVALID, "%s lacks its work", stage->name);
    stage->row_bytes = own->native ? own->native->row_bytes : 0;
    return SDBS_OK;
}

static sdbs_value value_of(const sdbs_row *row, int part) {
    const sdbs_layout *layout = row->table->layout;
    int column = layout->parts[part].column;
    if (layout->parts[part].node != SDBS_LEAF || layout->types[column].content == SDBS_OBJECTS)
        return (sdbs_value){.type.content = SDBS_OBJECTS};
    return (sdbs_value){layout->types[column], sdbs_cell_of(row, column)};
}

/* Ends the message in `error` with the keys of a mapping, as far as they fit. */
static void list_keys(const sdbs_layout *layout, sdbs_error *error) {
    for (int child = 1; child < layout->part_count; child = layout->parts[child].end) {
        const char *key = layout->parts[child].key.text;
        size_t used = strlen(error->message);
        (void)snprintf(error->message + used, sizeof error->message - used, "%s'%s'",
                       child == 1 ? ", only " : ", ", key ? key : "?");
    }
}

static sdbs_code find_field(sdbs_native_call *call, const sdbs_row *row, sdbs_error *error) {
    const native *own = call->stage->own;
    const sdbs_layout *layout = row->table->layout;
    sdbs_node node = layout->parts[0].node;
    int part = own->whole           ? 0
               : own->key           ? sdbs_layout_find(layout, 0, own->key)
               : node == SDBS_TUPLE ? sdbs_layout_child(layout, 0, own->index)
                                    : -1;
    if (part < 0 && !own->key)
        return sdbs_fail(error, SDBS_INVALID, "the element is not a tuple with an index %lld",
                         (long long)own->index);
    if (part < 0) {
        sdbs_fail(error, SDBS_INVALID,
                  node == SDBS_MAPPING ? "the element has no field '%s'"
                                       : "the element is not a dict, so it has no field '%s'",
                  own->key);
        if (node == SDBS_MAPPING)
            list_keys(layout, error);
        return SDBS_INVALID;
    }
    call->part = call->input_part = part;
    for (const char *const *key = own->native->inner_keys; key && *key; key++) {
        int child = sdbs_layout_find(layout, part, *key);
        if (child >= 0 && value_of(row, child).cell.data) {
            call->input_part = child;
            break;
        }
    }
    return SDBS_OK;
}

/* The new table shares the row's other columns and its place, so they are not copied. */
static sdbs_table *table_beside(sdbs_native_call *call, const sdbs_row *row) {
    sdbs_layout *old = row->table->layout;
    if (!call->layout || call->signature != old->signature) {
        sdbs_layout_release(call->layout);
        sdbs_layout *layout = sdbs_layout_new();
        const native *own = call->stage->own;
        sdbs_layout_add_copy(layout, (sdbs_name){0}, old, call->part, &own->native->type);
        call->layout = sdbs_layout_finish(layout);
        call->signature = old->signature;
    }
    sdbs_table *table = sdbs_table_new(call->layout);
    if (!table)
        return NULL;
    int replaced = old->parts[call->part].column, after = sdbs_layout_column_after(old, call->part);
    for (int to = 0; to < table->layout->column_count; to++) {
        if (to == replaced)
            continue;
        sdbs_column *column = &table->columns[to];
        *column = row->table->columns[to < replaced ? to : after + to - replaced - 1];
        if (column->buffer)
            sdbs_buffer_retain(column->buffer);
    }
    return table;
}

void *sdbs_native_output(sdbs_native_call *call, const int64_t *shape, sdbs_error *error) {
    SDBS_ASSERT(!call->output);
    const native *own = call->stage->own;
    const sdbs_row *row = &call->block->rows[call->index];
    int column = row->table->layout->parts[call->part].column;
    sdbs_table *table = call->output = table_beside(call, row);
    if (!table || (table->layout->column_count > 1 && !sdbs_table_borrow(table, row, 1)) ||
        !sdbs_table_make_room(table, column, shape, 1, own->native->row_bytes ? call->block : NULL,
                              call->index, call->stage)) {
        sdbs_fail_memory(error);
        return NULL;
    }
    /* Whatever the row's place is, its value is the only one. */
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): no part has a negative column. */
    sdbs_column *output = &table->columns[column];
    output->row_stride = 0;
    sdbs_table_finish(table);
    sdbs_host_leave(); /* an allocator may have entered */
    return output->data;
}

/* A table of one value, which it borrows. NULL if out of memory. */
static sdbs_table *table_of(const sdbs_value *value) {
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_leaf(layout, (sdbs_name){0}, value->type);
    layout = sdbs_layout_finish(layout);
    sdbs_table *table = sdbs_table_new(layout);
    sdbs_layout_release(layout);
    if (table)
        table->columns[0] = (sdbs_column){.storage = SDBS_CELLS, .cells = &value->cell};
    return table;
}

sdbs_code sdbs_native_ask(sdbs_native_call *call, const sdbs_value *about, const char *note,
                          sdbs_value *answer, sdbs_error *error) {
    sdbs_block *answers = &call->answers;
    sdbs_code code = sdbs_block_reserve(answers, 1, error);
    if (code)
        return code;
    sdbs_row asked = about ? (sdbs_row){.table = table_of(about)} : call->block->rows[call->index];
    if (!asked.table)
        return sdbs_fail_memory(error);
    sdbs_host_enter();
    code = call->context->plan->functions->ask(((const native *)call->stage->own)->ask, &asked,
                                               about ? 0 : call->input_part, note,
                                               &answers->rows[answers->count], error);
    sdbs_host_leave();
    if (about)
        sdbs_row_clear(&asked);
    if (!code)
        *answer = value_of(&answers->rows[answers->count++], 0);
    return code;
}

sdbs_cell sdbs_native_row_name(const sdbs_native_call *call) {
    const sdbs_row *row = &call->block->rows[call->index];
    int part = sdbs_layout_find(row->table->layout, 0, "__key__");
    if (part < 0)
        part = sdbs_layout_find(row->table->layout, call->part, "path");
    sdbs_value name = part < 0 ? (sdbs_value){0} : value_of(row, part);
    return name.type.content == SDBS_TEXT ? name.cell : (sdbs_cell){0};
}

static sdbs_code run_row(sdbs_native_call *call, uint64_t epoch_key, sdbs_error *error) {
    const native *own = call->stage->own;
    sdbs_row *row = &call->block->rows[call->index];
    sdbs_code code = find_field(call, row, error);
    if (code)
        return code;
    sdbs_value input = value_of(row, call->input_part);
    uint64_t key = own->random ? sdbs_draw_key(call->stage, epoch_key, row->origin) : 0;
    sdbs_host_leave();
    call->output = NULL;
    code = own->native->run(own->native, &input, key, call, error);
    sdbs_block_truncate(&call->answers, 0);
    if (code) {
        sdbs_table_release(call->output);
        return code;
    }
    SDBS_ASSERT(call->output);
    sdbs_row made = {call->output, {.at = row->at}, row->origin};
    sdbs_row_clear(row);
    *row = made;
    return SDBS_OK;
}

static sdbs_code transform(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           const int64_t *positions, sdbs_block *block, int64_t first) {
    sdbs_code tabulated = sdbs_tabulate(context, block, first), code = SDBS_OK;
    /* The context may already hold a later row's error, which a failure here replaces. */
    sdbs_error error = {0}, *later_error = context->error;
    context->error = &error;
    sdbs_native_call call = {context, stage, block, .index = first};
    int64_t start = sdbs_context_begin(context, stage), calls = 0;
    for (; call.index < block->count; call.index++) {
        sdbs_row *row = &block->rows[call.index];
        if (sdbs_row_is_hole(row))
            continue;
        if ((code = sdbs_context_check(context)))
            break;
        calls++;
        if (!run_row(&call, epoch_key, &error))
            continue;
        code = sdbs_blame_stage(context, stage, positions[call.index - first], row);
        if (stage->indexed || (code = sdbs_excuse(context, stage, positions[call.index - first])))
            break;
        sdbs_row_clear(row);
    }
    sdbs_context_charge(context, stage, calls, start);
    sdbs_block_free(&call.answers);
    sdbs_layout_release(call.layout);
    context->error = later_error;
    if (!code)
        return tabulated;
    sdbs_block_truncate(block, call.index);
    return sdbs_error_move(context->error, &error);
}

const sdbs_op sdbs_native_op = {
    .name = "native",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(native),
    .traits = traits,
    .measure = measure,
    .eval = sdbs_eval_by_transform,
    .transform = transform,
    .move_shard = sdbs_shard_moves_up,
};
