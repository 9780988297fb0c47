#include "core/sequences/lengths.h"

#include "core/base/numbers.h"
#include "core/run/calls.h"
#include "core/run/eval.h"

#define ROWS_AT_ONCE 512
#define LOOK_AHEAD 16

sdbs_code sdbs_lengths_table(sdbs_stage *stage, sdbs_table **table, sdbs_error *error) {
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_leaf(layout, (sdbs_name){0}, sdbs_numbers_type('i', 8, 0));
    layout = sdbs_layout_finish(layout);
    *table = sdbs_table_new(layout);
    sdbs_layout_release(layout);
    if (!*table || !sdbs_keep(&stage->keeper, sdbs_table_release, *table))
        return sdbs_fail_memory(error);
    (*table)->columns[0] = (sdbs_column){.storage = SDBS_PLACE, .row_bytes = 8};
    (*table)->lasting = true;
    sdbs_table_finish(*table);
    stage->row_bytes = 8;
    return SDBS_OK;
}

/* Packing looks at each document's last token, which is far from the one before it. */
static void prefetch_end(const sdbs_row *row) {
    const sdbs_type *type = row->table->layout->types;
    if (row->table->layout->column_count != 1 || type->content != SDBS_NUMBERS)
        return;
    sdbs_cell cell = sdbs_cell_of(row, 0);
    if (cell.data)
        __builtin_prefetch(cell.data - 1 +
                           cell.length *
                               (cell.narrow_bytes ? cell.narrow_bytes : type->item_bytes));
}

sdbs_code sdbs_eval_lengths(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                            const int64_t *positions, int64_t count, sdbs_ruler *ruler,
                            sdbs_table *table, sdbs_block *out) {
    sdbs_block rows = {0};
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    for (int64_t first = 0; first < count && !code; first += ROWS_AT_ONCE) {
        code = sdbs_eval_copy(context, stage->inputs[0], epoch_key, positions + first,
                              sdbs_min(ROWS_AT_ONCE, count - first), &rows);
        code = code ? code : sdbs_tabulate(context, &rows, 0);
        for (int64_t i = 0; i < rows.count && !code; i++) {
            if (i + LOOK_AHEAD < rows.count)
                prefetch_end(&rows.rows[i + LOOK_AHEAD]);
            int64_t length;
            if (!(code = ruler(context, stage, &rows.rows[i], positions[first + i], &length)))
                out->rows[out->count++] = (sdbs_row){table, {.at = length}, 0};
        }
        sdbs_block_truncate(&rows, 0);
        code = code ? code : sdbs_context_check(context);
    }
    sdbs_block_free(&rows);
    return code;
}
