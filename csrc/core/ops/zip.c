/* zip: tuples of the inputs' elements, side by side, until the shortest ends. */
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/rows/copy.h"
#include "core/rows/landing.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"

/* A value up to this size is cheaper to copy than to point at. */
#define SMALL_VALUE_BYTES 64

typedef struct zip {
    /* The layout of the first tuples that were made, and what it was made from. */
    _Atomic(struct known_layout *) known;
} zip;

typedef struct known_layout {
    uint64_t signatures;
    sdbs_layout *layout;
} known_layout;

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS, SDBS_MOVES_ROWS,
                         .role = SDBS_PAIRS_ROWS};
}

static void forget_layout(void *own) {
    known_layout *known = ((zip *)own)->known;
    sdbs_layout_release(known ? known->layout : NULL);
    free(known);
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    for (int i = 1; i < stage->input_count; i++) {
        stage->length = sdbs_min(stage->length, stage->inputs[i]->length);
        stage->endless &= stage->inputs[i]->endless;
        stage->row_bytes = sdbs_add_capped(stage->row_bytes, stage->inputs[i]->row_bytes);
    }
    return sdbs_keep(&stage->keeper, forget_layout, stage->own) ? SDBS_OK : sdbs_fail_memory(error);
}

/* The rows that one input gave. */
typedef struct side {
    sdbs_row *rows;
    sdbs_block block; /* owns them, unless a feed does */
} side;

/* A new reference, or NULL if out of memory. */
static sdbs_layout *tuple_layout(const sdbs_stage *stage, const side *sides) {
    zip *own = stage->own;
    uint64_t signatures = 0;
    for (int k = 0; k < stage->input_count; k++)
        signatures = sdbs_hash(signatures, sides[k].rows->table->layout->signature);
    known_layout *known = own->known;
    if (known && known->signatures == signatures)
        return sdbs_layout_retain(known->layout);
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_group(layout, (sdbs_name){0}, SDBS_TUPLE, stage->input_count, (sdbs_name){0});
    for (int k = 0; k < stage->input_count; k++)
        sdbs_layout_add_copy(layout, (sdbs_name){0}, sides[k].rows->table->layout, 0, NULL);
    layout = sdbs_layout_finish(layout);
    known_layout *first = layout && !known ? malloc(sizeof *first) : NULL;
    if (first) {
        *first = (known_layout){signatures, layout};
        if (atomic_compare_exchange_strong(&own->known, &known, first))
            sdbs_layout_retain(layout);
        else
            free(first);
    }
    return layout;
}

/* Gives `table` the columns of one input, from column `to` on. False if out of memory. */
static bool add_columns(const sdbs_stage *stage, sdbs_table *table, int to, const sdbs_row *rows,
                        int64_t count, const sdbs_block *out) {
    bool borrows = false;
    for (int from = 0; from < rows->table->layout->column_count; from++, to++) {
        const sdbs_column *column = &rows->table->columns[from];
        /* With a landing, this copy is the one that the batch would make. */
        if (sdbs_column_is_simple(column) &&
            (out->landing || column->row_bytes <= SMALL_VALUE_BYTES)) {
            if (!sdbs_table_make_room(table, to, column->shape, count, out, out->count, stage))
                return false;
            if (count * column->row_bytes > SDBS_BRIEF_COPY)
                sdbs_host_leave();
            sdbs_gather_alike(table->columns[to].data, rows, count, from);
        } else {
            if (!sdbs_gather_cells(table, to, rows, count, from))
                return false;
            borrows = true;
        }
    }
    return !borrows || sdbs_table_borrow(table, rows, count);
}

static sdbs_code zip_columns(sdbs_context *context, const sdbs_stage *stage, const side *sides,
                             int64_t count, sdbs_block *out) {
    sdbs_layout *layout = tuple_layout(stage, sides);
    sdbs_table *table = sdbs_table_new(layout);
    sdbs_layout_release(layout);
    bool made = table != NULL;
    for (int k = 0, to = 0; made && k < stage->input_count; k++) {
        made = add_columns(stage, table, to, sides[k].rows, count, out);
        to += sides[k].rows->table->layout->column_count;
    }
    if (made)
        sdbs_table_finish(table);
    sdbs_code code = made ? sdbs_block_add_table(out, table, NULL, count, context->error)
                          : sdbs_fail_memory(context->error);
    sdbs_table_release(table);
    return code;
}

static sdbs_code zip_objects(sdbs_context *context, const sdbs_stage *stage, const side *sides,
                             int64_t count, sdbs_block *out) {
    sdbs_block items = {0};
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    for (int64_t i = 0; i < count && !code; i++) {
        bool hole = false;
        for (int k = 0; k < stage->input_count && !code; k++) {
            sdbs_row *item = &sides[k].rows[i];
            uint64_t origin = item->origin;
            hole |= sdbs_row_is_hole(item);
            code = sdbs_block_take(&items, item, 1, context->error);
            item->origin = origin;
        }
        void *tuple = NULL;
        if (!code && !hole) {
            sdbs_host_enter();
            code = context->plan->functions->make_tuple(items.rows, items.count, &tuple,
                                                        context->error);
        }
        if (!code)
            out->rows[out->count++] = (sdbs_row){.handle = tuple};
        sdbs_block_truncate(&items, 0);
    }
    sdbs_block_free(&items);
    return code;
}

static sdbs_code append_tuples(sdbs_context *context, const sdbs_stage *stage, const side *sides,
                               int64_t count, sdbs_block *out) {
    if (count == 0)
        return SDBS_OK;
    int64_t start = sdbs_now(), first = out->count;
    bool in_columns = true;
    sdbs_code code = SDBS_OK;
    for (int k = 0; k < stage->input_count && in_columns && !code; k++) {
        sdbs_row *rows = sides[k].rows;
        bool alike = sdbs_rows_alike(rows, count);
        if (!alike && !(code = sdbs_unpack(rows, count, context->error)))
            alike = sdbs_rows_alike(rows, count);
        in_columns = alike && !rows->table->layout->has_objects;
    }
    if (!code)
        code = (in_columns ? zip_columns : zip_objects)(context, stage, sides, count, out);
    sdbs_row *tuples = out->rows + first;
    count = out->count - first;
    for (int k = 0; k < stage->input_count; k++) {
        const sdbs_row *rows = sides[k].rows;
        for (int64_t i = 0; i < count; i++)
            tuples[i].origin = k ? sdbs_hash(tuples[i].origin, rows[i].origin) : rows[i].origin;
    }
    sdbs_context_charge(context, stage, count, start);
    return code;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    side *sides = calloc((size_t)stage->input_count, sizeof *sides);
    if (!sides)
        return sdbs_fail_memory(context->error);
    sdbs_error first_failure = {0};
    for (int k = 0; k < stage->input_count; k++) {
        /* An input that fails shortens what the others are asked for, so the earliest wins. */
        if (sdbs_eval_copy(context, stage->inputs[k], epoch_key, positions, count,
                           &sides[k].block)) {
            sdbs_error_move(&first_failure, context->error);
            count = sides[k].block.count;
        }
        sides[k].rows = sides[k].block.rows;
    }
    sdbs_code code = append_tuples(context, stage, sides, count, out);
    if (!code && first_failure.code)
        code = sdbs_error_move(context->error, &first_failure);
    sdbs_error_clear(&first_failure);
    for (int k = 0; k < stage->input_count; k++)
        sdbs_block_free(&sides[k].block);
    free(sides);
    return code;
}

typedef struct zipper {
    sdbs_cursor base;
    sdbs_feed *inputs;
    side *sides;
} zipper;

static sdbs_code next(sdbs_cursor *cursor, sdbs_context *context, int64_t want, sdbs_block *out) {
    zipper *self = (zipper *)cursor;
    const sdbs_stage *stage = cursor->reading.stage;
    if (!self->inputs) {
        self->inputs = calloc((size_t)stage->input_count, sizeof *self->inputs);
        self->sides = calloc((size_t)stage->input_count, sizeof *self->sides);
    }
    if (!self->inputs || !self->sides)
        return sdbs_fail_memory(context->error);
    for (int k = 0; k < stage->input_count; k++) {
        sdbs_feed *input = &self->inputs[k];
        if (!input->reading.stage) {
            sdbs_feed_aim(input, &cursor->reading, stage->inputs[k]);
            sdbs_feed_narrow(input, &cursor->reading, (sdbs_demand){0});
        }
        want = sdbs_min(want, sdbs_feed_fill(input, context, 1, want));
        if (want == 0)
            return sdbs_feed_status(input, context);
    }
    for (int k = 0; k < stage->input_count; k++)
        self->sides[k].rows = sdbs_feed_pop(&self->inputs[k], want);
    return append_tuples(context, stage, self->sides, want, out);
}

static void close_zipper(sdbs_cursor *cursor) {
    zipper *self = (zipper *)cursor;
    for (int k = 0; self->inputs && k < cursor->reading.stage->input_count; k++)
        sdbs_feed_close(&self->inputs[k]);
    free(self->inputs);
    free(self->sides);
    free(self);
}

static const sdbs_cursor_type zip_cursor = {sizeof(zipper), next, close_zipper};

const sdbs_op sdbs_zip_op = {
    .name = "zip",
    .arity = SDBS_MANY_INPUTS,
    .parameters = sdbs_no_parameters,
    .size = sizeof(zip),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &zip_cursor,
    .move_shard = sdbs_shard_stays,
};
