#include "core/rows/gather.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/rows/copy.h"

#define CACHE_LINE 64
/* Shuffled rows each miss the cache, so their loads are started this many rows early. */
#define ROWS_AHEAD 32
/* Past its first lines, the processor follows a long row by itself. */
#define LEADING_BYTES 512
/* A call into the host takes about as long as a miss. */
#define CALLS_AHEAD 4

const sdbs_layout *sdbs_shared_layout(const sdbs_row *rows, int64_t count) {
    const sdbs_table *known = NULL;
    for (int64_t i = 0; i < count; i++) {
        const sdbs_table *table = rows[i].table;
        if (table == known && known)
            continue;
        if (!table || table->batch_size ||
            table->layout->signature != rows[0].table->layout->signature)
            return NULL;
        known = table;
    }
    return known ? known->layout : NULL;
}

static inline const char *address(const sdbs_row *row, int column) {
    const sdbs_column *source = &row->table->columns[column];
    return source->data + row->at * source->row_stride;
}

static inline void prefetch(const char *row, int64_t bytes) {
    for (int64_t offset = 0; offset < bytes - 1; offset += CACHE_LINE)
        __builtin_prefetch(row + offset);
    if (bytes > 8 || bytes == 1)
        __builtin_prefetch(row + bytes - 1);
}

void sdbs_prefetch_rows(const sdbs_row *rows, int64_t count, int64_t next) {
    const sdbs_row *row = next + CALLS_AHEAD < count ? &rows[next + CALLS_AHEAD] : NULL;
    if (!row || !row->table || row->table->batch_size)
        return;
    for (int i = 0; i < row->table->layout->column_count; i++) {
        const sdbs_column *source = &row->table->columns[i];
        if (source->kind == SDBS_COLUMN_DATA && source->data && !source->strided_axes)
            prefetch(address(row, i), sdbs_min(source->row_bytes, LEADING_BYTES));
    }
}

/* Inlined with a constant `bytes`, the copy needs no call. */
static inline __attribute__((always_inline)) void
gather_whole(char *to, const sdbs_row *rows, int64_t count, int column, int64_t bytes) {
    int64_t leading = sdbs_min(bytes, LEADING_BYTES);
    int64_t ahead = sdbs_min(count, bytes < LEADING_BYTES ? ROWS_AHEAD : 2);
    for (int64_t i = 0; i < ahead; i++)
        prefetch(address(&rows[i], column), leading);
    for (int64_t i = 0; i < count; i++) {
        if (i + ahead < count)
            prefetch(address(&rows[i + ahead], column), leading);
        memcpy(to + i * bytes, address(&rows[i], column), (size_t)bytes);
    }
}

static void gather_contiguous(char *to, const sdbs_row *rows, int64_t count, int column,
                              int64_t bytes) {
    switch (bytes) {
#define SPECIALISED(size)                                                                          \
    case size:                                                                                     \
        gather_whole(to, rows, count, column, size);                                               \
        break
        SPECIALISED(1);
        SPECIALISED(2);
        SPECIALISED(4);
        SPECIALISED(8);
        SPECIALISED(16);
        SPECIALISED(32);
        SPECIALISED(64);
    default:
        gather_whole(to, rows, count, column, bytes);
    }
}

static void reverse_bytes(char *data, int64_t bytes, int width) {
    for (char *item = data; item < data + bytes; item += width) {
        for (int i = 0; i < width / 2; i++) {
            char byte = item[i];
            item[i] = item[width - 1 - i];
            item[width - 1 - i] = byte;
        }
    }
}

void sdbs_gather_row(char *to, const sdbs_row *row, int column) {
    const sdbs_column *source = &row->table->columns[column];
    if (source->kind == SDBS_COLUMN_PLACE) {
        memcpy(to, &row->at, sizeof row->at);
        return;
    }
    sdbs_view view = {address(row, column), source->shape, source->strides};
    sdbs_copy_view(to, source->shape, view, source->strided_axes,
                   source->strided_axes ? source->item_bytes : source->row_bytes);
    if (source->swap_bytes)
        reverse_bytes(to, source->row_bytes, source->swap_bytes);
}

static bool all_contiguous(const sdbs_row *rows, int64_t count, int column) {
    const sdbs_table *known = NULL;
    for (int64_t i = 0; i < count; i++) {
        if (rows[i].table == known)
            continue;
        known = rows[i].table;
        const sdbs_column *source = &known->columns[column];
        if (source->kind != SDBS_COLUMN_DATA || source->strided_axes || source->swap_bytes)
            return false;
    }
    return true;
}

void sdbs_gather_column(char *to, const sdbs_row *rows, int64_t count, int column) {
    int64_t bytes = rows[0].table->columns[column].row_bytes;
    if (bytes == 0)
        return;
    if (count * bytes > SDBS_BRIEF_COPY)
        sdbs_host_leave();
    if (all_contiguous(rows, count, column)) {
        gather_contiguous(to, rows, count, column, bytes);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        sdbs_gather_row(to + i * bytes, &rows[i], column);
}

sdbs_table *sdbs_gather(const sdbs_row *rows, int64_t count, sdbs_buffers *buffers) {
    const sdbs_table *source = rows[0].table;
    int column_count = source->layout->column_count;
    sdbs_table *batch = calloc(1, sizeof *batch + (size_t)column_count * sizeof(sdbs_column));
    if (!batch)
        return NULL;
    *batch = (sdbs_table){source->layout, (sdbs_column *)(batch + 1), count};
    for (int i = 0; i < column_count; i++) {
        sdbs_column *column = &batch->columns[i];
        column->row_bytes = sdbs_multiply_capped(count, source->columns[i].row_bytes);
        column->data = sdbs_buffer_allocate(buffers, (size_t)column->row_bytes);
        if (!column->data) {
            sdbs_batch_table_free(batch);
            return NULL;
        }
        sdbs_gather_column(column->data, rows, count, i);
    }
    return batch;
}
