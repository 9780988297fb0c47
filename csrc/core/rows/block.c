#include "core/rows/block.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/assert.h"
#include "core/base/grow.h"
#include "core/base/host.h"
#include "core/base/numbers.h"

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

sdbs_code sdbs_block_add_table(sdbs_block *block, sdbs_table *table, const int64_t *positions,
                               int64_t count, sdbs_error *error) {
    sdbs_code code = sdbs_block_reserve(block, count, error);
    if (code)
        return code;
    if (!table->lasting)
        sdbs_table_retain(table, count);
    sdbs_row *rows = block->rows + block->count;
    for (int64_t i = 0; i < count; i++)
        rows[i] = (sdbs_row){table, {.at = i}, positions ? (uint64_t)positions[i] : 0};
    block->count += count;
    return SDBS_OK;
}

void sdbs_block_truncate(sdbs_block *block, int64_t count) {
    SDBS_ASSERT(count >= 0 && count <= block->count);
    const sdbs_row *rows = block->rows;
    int64_t end = block->count;
    block->count = count;
    for (int64_t i = count; i < end;) {
        sdbs_table *table = rows[i].table;
        int64_t first = i++;
        if (!table) {
            sdbs_host_release(rows[first].handle);
        } else if (!table->lasting) {
            /* Neighbours in one table drop their references together. */
            while (i < end && rows[i].table == table)
                i++;
            sdbs_table_release_many(table, i - first);
        }
    }
}

void sdbs_block_drop_holes(sdbs_block *block, int64_t first) {
    int64_t kept = first;
    for (int64_t i = first; i < block->count; i++) {
        if (!sdbs_row_is_hole(&block->rows[i]))
            block->rows[kept++] = block->rows[i];
    }
    block->count = kept;
}

void sdbs_block_free(sdbs_block *block) {
    sdbs_block_truncate(block, 0);
    free(block->rows);
    *block = (sdbs_block){0};
}
