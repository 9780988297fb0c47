#include "core/rows/block.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/buffers.h"
#include "core/base/grow.h"
#include "core/base/host.h"
#include "core/base/numbers.h"

void sdbs_batch_table_free(sdbs_table *table) {
    for (int i = 0; i < table->layout->column_count; i++)
        sdbs_buffer_free(table->columns[i].data);
    free(table);
}

void sdbs_row_clear(sdbs_row *row) {
    sdbs_row held = *row;
    row->table = NULL;
    row->handle = NULL;
    if (!held.table)
        sdbs_host_release(held.handle);
    else if (held.table->batch_size)
        sdbs_batch_table_free(held.table);
}

sdbs_code sdbs_block_reserve(sdbs_block *block, int64_t extra, sdbs_error *error) {
    int64_t needed = sdbs_add_capped(block->count, extra);
    if (!sdbs_grow(&block->rows, &block->capacity, needed, sizeof *block->rows))
        return sdbs_fail_memory(error);
    return SDBS_OK;
}

sdbs_code sdbs_block_take(sdbs_block *block, sdbs_row *rows, int64_t count, sdbs_error *error) {
    sdbs_code code = sdbs_block_reserve(block, count, error);
    if (!code && count) {
        memcpy(block->rows + block->count, rows, (size_t)count * sizeof *rows);
        memset(rows, 0, (size_t)count * sizeof *rows);
        block->count += count;
    }
    return code;
}

void sdbs_block_truncate(sdbs_block *block, int64_t count) {
    for (int64_t i = count; i < block->count; i++) {
        sdbs_row *row = &block->rows[i];
        if (row->table ? row->table->batch_size != 0 : row->handle != NULL)
            sdbs_row_clear(row);
    }
    block->count = count;
}

void sdbs_block_free(sdbs_block *block) {
    sdbs_block_truncate(block, 0);
    free(block->rows);
    *block = (sdbs_block){0};
}
