#include "core/rows/table.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/assert.h"
#include "core/base/buffers.h"
#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/rows/copy.h"

sdbs_table *sdbs_table_new(sdbs_layout *layout) {
    sdbs_table *table =
        layout ? calloc(1, sizeof *table + (size_t)layout->column_count * sizeof(sdbs_column))
               : NULL;
    if (table) {
        atomic_init(&table->references, 1);
        table->layout = sdbs_layout_retain(layout);
    }
    return table;
}

void sdbs_table_finish(sdbs_table *table) {
    uint64_t hash = table->layout->signature;
    for (int i = 0; i < table->layout->column_count; i++) {
        const sdbs_column *column = &table->columns[i];
        bool scattered = column->strides || column->swap_bytes;
        hash = sdbs_mix(hash ^ ((uint64_t)column->storage << 1U | scattered));
        for (int axis = 0; column->storage == SDBS_FIXED && axis < table->layout->types[i].axes;
             axis++)
            hash = sdbs_mix(hash ^ (uint64_t)column->shape[axis]);
    }
    table->likeness = hash | 1U;
}

void sdbs_table_release_many(sdbs_table *table, int64_t references) {
    long before = atomic_fetch_sub(&table->references, references);
    SDBS_ASSERT(before >= references);
    if (before > references)
        return;
    for (int i = 0; i < table->layout->column_count; i++)
        sdbs_buffer_free(table->columns[i].buffer);
    sdbs_keeper_free(&table->keeper);
    sdbs_layout_release(table->layout);
    free(table);
}

void sdbs_table_release(void *table) {
    if (table)
        sdbs_table_release_many(table, 1);
}

bool sdbs_table_borrow(sdbs_table *table, const sdbs_row *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        sdbs_table *lender = rows[i].table;
        if (!lender->lasting && (i == 0 || lender != rows[i - 1].table) &&
            !sdbs_keep(&table->keeper, sdbs_table_release, sdbs_table_retain(lender, 1)))
            return false;
    }
    return true;
}

bool sdbs_table_set_fixed(sdbs_table *table, int column, void *data, const int64_t *shape) {
    const sdbs_type *type = &table->layout->types[column];
    int64_t *copy = type->axes ? sdbs_keep_memory(&table->keeper, type->axes, sizeof *copy) : NULL;
    if (type->axes && !copy)
        return false;
    int64_t bytes = type->item_bytes;
    for (int axis = 0; axis < type->axes; axis++) {
        copy[axis] = shape[axis];
        bytes = sdbs_multiply_capped(bytes, shape[axis]);
    }
    table->columns[column] = (sdbs_column){.data = data,
                                           .row_stride = bytes,
                                           .row_bytes = bytes,
                                           .shape = copy,
                                           .buffer = table->columns[column].buffer};
    return true;
}

void sdbs_row_clear(sdbs_row *row) {
    sdbs_row held = *row;
    row->table = NULL;
    row->handle = NULL;
    if (!held.table)
        sdbs_host_release(held.handle);
    else if (!held.table->lasting)
        sdbs_table_release(held.table);
}

int64_t sdbs_cell_shape(const sdbs_cell *cell, const sdbs_type *type, int64_t *shape) {
    int64_t bytes = type->item_bytes;
    for (int axis = 0; axis < type->axes; axis++) {
        shape[axis] = axis && cell->inner ? cell->inner[axis - 1] : cell->length;
        bytes = sdbs_multiply_capped(bytes, shape[axis]);
    }
    return bytes;
}

static int64_t value_bytes(const sdbs_row *row, int column) {
    const sdbs_type *type = &row->table->layout->types[column];
    if (type->content == SDBS_OBJECTS)
        return 0;
    int64_t shape[SDBS_MAX_AXES];
    sdbs_cell cell = sdbs_cell_of(row, column);
    return cell.data ? sdbs_cell_shape(&cell, type, shape) : 0;
}

int64_t sdbs_row_bytes(const sdbs_row *row) {
    sdbs_table *table = row->table;
    if (table->lasting)
        return 0;
    /* The first element of a batch speaks for all. */
    int64_t bytes = 0;
    for (int i = 0; i < table->layout->column_count; i++)
        bytes += value_bytes(row, i);
    return bytes * sdbs_max(1, table->batch_size);
}
