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
/* From this size on, a copy takes long enough for other threads to wake and help. */
#define SHARED_COPY_BYTES (INT64_C(4) << 20)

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
    if (!row || !sdbs_row_has_columns(row))
        return;
    for (int i = 0; i < row->table->layout->column_count; i++) {
        const sdbs_column *source = &row->table->columns[i];
        if (source->storage == SDBS_FIXED && !source->strides)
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

void sdbs_gather_alike(char *to, const sdbs_row *rows, int64_t count, int column) {
    const sdbs_column *source = &rows[0].table->columns[column];
    if (source->storage == SDBS_PLACE) {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * sizeof rows->at, &rows[i].at, sizeof rows->at);
        return;
    }
    switch (source->row_bytes) {
    case 0:
        break;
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
        gather_whole(to, rows, count, column, source->row_bytes);
    }
}

bool sdbs_rows_alike(const sdbs_row *rows, int64_t count) {
    uint64_t likeness = rows[0].table ? rows[0].table->likeness : 0;
    for (int64_t i = 1; likeness && i < count; i++) {
        if (!rows[i].table || rows[i].table->likeness != likeness)
            return false;
    }
    return likeness != 0;
}

static bool share_a_signature(const sdbs_row *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (!sdbs_row_has_columns(&rows[i]) ||
            rows[i].table->layout->signature != rows[0].table->layout->signature)
            return false;
    }
    return true;
}

sdbs_code sdbs_unpack(sdbs_row *rows, int64_t count, sdbs_error *error) {
    /* A table that could not unpack its rows is not asked again. */
    const sdbs_table *tried = NULL;
    for (int64_t i = 0; i < count; i++) {
        sdbs_table *table = rows[i].table;
        if (!table || !table->packing || table == tried)
            continue;
        tried = table;
        sdbs_code code = table->packing->unpack(table, rows + i, count - i, error);
        if (code)
            return code;
    }
    return SDBS_OK;
}

bool sdbs_gather_cells(sdbs_table *table, int to, const sdbs_row *rows, int64_t count, int from) {
    sdbs_cell *cells = sdbs_keep_memory(&table->keeper, count, sizeof *cells);
    for (int64_t i = 0; cells && i < count; i++)
        cells[i] = sdbs_cell_of(&rows[i], from);
    table->columns[to] = (sdbs_column){.storage = SDBS_CELLS, .cells = cells};
    return cells != NULL;
}

/* One column of numbers on its way into a batch. */
typedef struct stacking {
    const sdbs_row *rows;
    int64_t count;
    int column;
    const sdbs_type *type;
    bool simple; /* the rows are alike, and this column of them is simple */
    bool ragged; /* some value is smaller than `shape` */
    int64_t *shape;
    sdbs_pad_item padding;
    const sdbs_column *to;
} stacking;

/* Finds the shape that holds every value. False if one is missing. */
static bool find_shape(stacking *self) {
    int64_t own[SDBS_MAX_AXES];
    for (int64_t i = 0; i < (self->simple ? 1 : self->count); i++) {
        sdbs_cell cell = sdbs_cell_of(&self->rows[i], self->column);
        if (!cell.data)
            return false;
        sdbs_cell_shape(&cell, self->type, i ? own : self->shape);
        for (int axis = 0; i && axis < self->type->axes; axis++) {
            self->ragged |= own[axis] != self->shape[axis];
            self->shape[axis] = sdbs_max(own[axis], self->shape[axis]);
        }
    }
    return true;
}

/* The buffer in which the values already lie as the batch would have them, or NULL. */
static void *landed_in(const stacking *self, int64_t row_bytes, const sdbs_buffers *pool) {
    char *buffer = self->rows[0].table->columns[self->column].buffer;
    if (!buffer || self->ragged || sdbs_buffer_pool(buffer) != pool)
        return NULL;
    for (int64_t i = 0; i < self->count; i++) {
        const sdbs_row *row = &self->rows[i];
        if (row->table->columns[self->column].buffer != buffer ||
            address(row, self->column) != buffer + i * row_bytes)
            return NULL;
    }
    return buffer;
}

static void copy_rows(void *work, int64_t first, int64_t end) {
    const stacking *self = work;
    int64_t row_bytes = self->to->row_bytes;
    if (self->simple) {
        sdbs_gather_alike(self->to->data + first * row_bytes, self->rows + first, end - first,
                          self->column);
        return;
    }
    for (int64_t i = first; i < end; i++) {
        sdbs_cell cell = sdbs_cell_of(&self->rows[i], self->column);
        sdbs_copy_cell(self->to->data + i * row_bytes, self->shape, &cell, self->type,
                       self->ragged ? self->padding.bytes : NULL);
    }
}

/* False if out of memory. */
static bool fill_column(sdbs_gatherer *gatherer, stacking *self, sdbs_table *batch) {
    sdbs_column *to = &batch->columns[self->column];
    if (!sdbs_table_set_fixed(batch, self->column, NULL, self->shape))
        return false;
    void *landed = landed_in(self, to->row_bytes, gatherer->buffers);
    int64_t bytes = sdbs_multiply_capped(self->count, to->row_bytes);
    to->data = to->buffer = landed ? sdbs_buffer_retain(landed)
                                   : sdbs_buffer_allocate(gatherer->buffers, (size_t)bytes);
    if (landed || !to->buffer || bytes == 0)
        return to->buffer != NULL;
    self->to = to;
    if (bytes > SDBS_BRIEF_COPY)
        sdbs_host_leave();
    if (bytes >= SHARED_COPY_BYTES && gatherer->share)
        gatherer->share(gatherer, self->count, to->row_bytes, copy_rows, self);
    else
        copy_rows(self, 0, self->count);
    return true;
}

/* A batch in the making. */
typedef struct gathering {
    sdbs_gatherer *gatherer;
    const sdbs_row *rows;
    int64_t count;
    bool alike;
    bool padded;
    bool borrows;
    bool declined;
    sdbs_table *batch;
} gathering;

static sdbs_code no_memory(int64_t count, sdbs_error *error) {
    return sdbs_fail(error, SDBS_NO_MEMORY, "no memory for a batch of %lld rows", (long long)count);
}

static sdbs_code gather_numbers(gathering *self, int column, sdbs_error *error) {
    sdbs_gatherer *gatherer = self->gatherer;
    sdbs_layout *layout = self->batch->layout;
    int64_t shape[SDBS_MAX_AXES];
    shape[0] = 0;
    stacking work = {self->rows,
                     self->count,
                     column,
                     &layout->types[column],
                     .simple =
                         self->alike && sdbs_column_is_simple(&self->rows->table->columns[column]),
                     .shape = shape};
    bool has_axes = work.type->axes > 0;
    /* Lists that are all empty have no type of their own, so the host chooses one. */
    self->declined = !find_shape(&work) || work.type->axes == SDBS_MAX_AXES ||
                     (has_axes && work.type->appearance == SDBS_AS_PYTHON && shape[0] == 0);
    if (self->declined)
        return SDBS_OK;
    if (has_axes && shape[0] == gatherer->length && gatherer->padded_length > shape[0]) {
        shape[0] = gatherer->padded_length;
        work.ragged = true;
        work.simple = false;
    }
    if (work.ragged) {
        sdbs_code code =
            gatherer->pad(gatherer, layout, column, self->padded, &work.padding, error);
        self->padded = true;
        self->declined = !work.padding.given;
        if (code || self->declined)
            return code;
    }
    return fill_column(gatherer, &work, self->batch) ? SDBS_OK : no_memory(self->count, error);
}

static sdbs_code gather_objects(gathering *self, int column, sdbs_error *error) {
    void *objects = NULL;
    sdbs_code code = self->gatherer->stack_objects(self->gatherer, self->rows, self->count, column,
                                                   &objects, error);
    self->declined = !objects;
    if (code || self->declined)
        return code;
    self->batch->columns[column] = (sdbs_column){.storage = SDBS_HELD, .objects = objects};
    return sdbs_keep(&self->batch->keeper, sdbs_host_release, objects)
               ? SDBS_OK
               : no_memory(self->count, error);
}

static sdbs_code gather_column(gathering *self, int column, sdbs_error *error) {
    sdbs_content content = self->batch->layout->types[column].content;
    if (content == SDBS_NUMBERS)
        return gather_numbers(self, column, error);
    if (content == SDBS_OBJECTS)
        return gather_objects(self, column, error);
    /* Text is copied only once, into the host's objects. */
    self->borrows = true;
    return sdbs_gather_cells(self->batch, column, self->rows, self->count, column)
               ? SDBS_OK
               : no_memory(self->count, error);
}

sdbs_code sdbs_gather(sdbs_gatherer *gatherer, const sdbs_row *rows, int64_t count,
                      sdbs_table **batch, sdbs_error *error) {
    gathering self = {gatherer, rows, count, .alike = sdbs_rows_alike(rows, count)};
    *batch = NULL;
    if (!self.alike && !share_a_signature(rows, count))
        return SDBS_OK;
    if (!(self.batch = sdbs_table_new(rows[0].table->layout)))
        return no_memory(count, error);
    self.batch->batch_size = count;
    sdbs_code code = SDBS_OK;
    for (int i = 0; i < self.batch->layout->column_count && !code && !self.declined; i++)
        code = gather_column(&self, i, error);
    if (!code && !self.declined && self.borrows && !sdbs_table_borrow(self.batch, rows, count))
        code = no_memory(count, error);
    if (code || self.declined)
        sdbs_table_release(self.batch);
    else
        *batch = self.batch;
    return code;
}
