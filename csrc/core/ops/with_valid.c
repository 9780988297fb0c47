/* with_valid: pairs each element with a flag, which is false for a filler. */
#include "core/base/buffers.h"
#include "core/base/host.h"
#include "core/base/wait.h"
#include "core/plan/fillers.h"
#include "core/run/context.h"

#define FLAG_TYPE ((sdbs_type){.appearance = SDBS_AS_PYTHON, .item_bytes = 1, .kind = 'b'})

static const char flag_values[] = {false, true};

typedef struct with_valid {
    sdbs_table *flags; /* false is at place 0, and true at place 1 */
} with_valid;

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_leaf(layout, (sdbs_name){0}, FLAG_TYPE);
    layout = sdbs_layout_finish(layout);
    sdbs_table *flags = ((with_valid *)stage->own)->flags = sdbs_table_new(layout);
    sdbs_layout_release(layout);
    if (!flags || !sdbs_keep(&stage->keeper, sdbs_table_release, flags))
        return sdbs_fail_memory(error);
    flags->columns[0] = (sdbs_column){.data = (char *)flag_values, .row_stride = 1, .row_bytes = 1};
    flags->lasting = true;
    sdbs_table_finish(flags);
    return SDBS_OK;
}

/* The layout of the pairs, kept from row to row while the elements' own has this signature. */
typedef struct pairing {
    sdbs_layout *layout;
    uint64_t signature;
} pairing;

/* NULL if out of memory. */
static sdbs_layout *pair_layout(pairing *known, sdbs_layout *element) {
    if (known->layout && known->signature == element->signature)
        return known->layout;
    sdbs_layout_release(known->layout);
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_group(layout, (sdbs_name){0}, SDBS_TUPLE, 2, (sdbs_name){0});
    sdbs_layout_add_copy(layout, (sdbs_name){0}, element, 0, NULL);
    sdbs_layout_add_leaf(layout, (sdbs_name){0}, FLAG_TYPE);
    *known = (pairing){sdbs_layout_finish(layout), element->signature};
    return known->layout;
}

/* Moves rows that share a table and a flag to a new table. It has the same columns and places, so
 * no value is copied, and one that was written straight into its batch is still found there. */
static sdbs_code pair_in_columns(pairing *known, sdbs_row *rows, int64_t count, sdbs_error *error) {
    sdbs_table *old = rows->table, *table = sdbs_table_new(pair_layout(known, old->layout));
    if (!table || !sdbs_table_borrow(table, rows, 1)) {
        sdbs_table_release(table);
        return sdbs_fail_memory(error);
    }
    int columns = old->layout->column_count;
    for (int i = 0; i < columns; i++) {
        table->columns[i] = old->columns[i];
        if (old->columns[i].buffer)
            sdbs_buffer_retain(old->columns[i].buffer);
    }
    table->columns[columns] =
        (sdbs_column){.data = (char *)&flag_values[!sdbs_is_filler(rows)], .row_bytes = 1};
    sdbs_table_finish(table);
    sdbs_table_retain(table, count - 1);
    for (int64_t i = 0; i < count; i++)
        rows[i].table = table;
    if (!old->lasting)
        sdbs_table_release_many(old, count);
    return SDBS_OK;
}

static sdbs_code pair_in_host(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row) {
    sdbs_table *flags = ((with_valid *)stage->own)->flags;
    sdbs_row items[] = {*row, {.table = flags, .at = !sdbs_is_filler(row)}};
    *row = (sdbs_row){.origin = row->origin};
    sdbs_host_enter();
    sdbs_code code = context->plan->functions->make_tuple(items, 2, &row->handle, context->error);
    sdbs_row_clear(items);
    return code;
}

static int64_t count_alike(const sdbs_row *rows, int64_t most) {
    int64_t count = 1;
    while (count < most && rows[count].table == rows->table &&
           sdbs_is_filler(&rows[count]) == sdbs_is_filler(rows))
        count++;
    return count;
}

static sdbs_code transform(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           const int64_t *positions, sdbs_block *block, int64_t first) {
    (void)epoch_key, (void)positions;
    if (first == block->count)
        return SDBS_OK;
    int64_t start = sdbs_now(), done = first;
    pairing known = {0};
    sdbs_code code = sdbs_unpack(block->rows + first, block->count - first, context->error);
    while (!code && done < block->count) {
        sdbs_row *row = &block->rows[done];
        int64_t count = 1;
        if (sdbs_row_has_columns(row)) {
            count = count_alike(row, block->count - done);
            code = pair_in_columns(&known, row, count, context->error);
        } else if (!sdbs_row_is_hole(row)) {
            code = pair_in_host(context, stage, row);
        }
        done += code ? 0 : count;
    }
    sdbs_layout_release(known.layout);
    sdbs_block_truncate(block, done);
    sdbs_context_charge(context, stage, done - first, start);
    return code;
}

const sdbs_op sdbs_with_valid_op = {
    .name = "with_valid",
    .arity = SDBS_ONE_INPUT,
    .parameters = sdbs_no_parameters,
    .size = sizeof(with_valid),
    .traits = traits,
    .measure = measure,
    .eval = sdbs_eval_by_transform,
    .transform = transform,
    .move_shard = sdbs_shard_moves_up,
};
