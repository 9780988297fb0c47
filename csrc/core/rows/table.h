/* Tables of typed columns, and rows, which are places in them.
 *
 * Stages move rows instead of data: shuffling, filtering or concatenating copies nothing until a
 * batch gathers its rows or a function needs one.
 *
 * A table is counted by reference. Each of its rows holds one, unless the table is `lasting`: then
 * its maker promises that it lives as long as the plan, and its rows cost nothing to drop. */
#ifndef SDBS_ROWS_TABLE_H
#define SDBS_ROWS_TABLE_H

#include "core/base/error.h"
#include "core/rows/layout.h"

/* Where one value lies. It need not be aligned. */
typedef struct sdbs_cell {
    const char *data;       /* NULL if the value is missing, which the host sees as None */
    int64_t length;         /* of its first axis; 1 if it has none */
    const int64_t *inner;   /* the lengths of its other axes */
    const int64_t *strides; /* of all axes, or NULL where its bytes are in one piece and in order */
    int narrow_bytes;       /* if not 0, its 8-byte integers are stored, signed, in so many */
    int swap_bytes;         /* if not 0, each run of so many bytes is stored reversed */
} sdbs_cell;

typedef enum sdbs_storage {
    SDBS_FIXED,  /* the value at `at` starts at data + at * row_stride, and has `shape` */
    SDBS_PLACE,  /* the value is `at` itself, as an int64 */
    SDBS_RAGGED, /* it runs from data + starts[at] * row_stride to data + ends[at] * row_stride */
    SDBS_CELLS,  /* it is cells[at] */
    SDBS_HELD,   /* it is item `at` of the host's `objects` */
} sdbs_storage;

/* What a column points to must be kept by its table's keeper, or last as long as the plan. */
typedef struct sdbs_column {
    char *data;
    int64_t row_stride;
    int64_t row_bytes; /* of a fixed value */
    sdbs_storage storage;
    int swap_bytes;
    /* Of a fixed value. A ragged one's first axis is ends[at] - starts[at], or it is missing if
     * that is negative; `shape` then has only the other axes. */
    const int64_t *shape;
    const int64_t *strides; /* as in a cell */
    const int64_t *starts;
    const int64_t *ends;
    union {
        const sdbs_cell *cells;
        void *objects;
    };
    /* A reference to the buffer that a fixed column lies in, which the table drops. A batch may
     * take that buffer instead of copying, so set this only if no other row will read the same
     * bytes. */
    void *buffer;
} sdbs_column;

typedef struct sdbs_row {
    struct sdbs_table *table; /* NULL for a host object, or for a hole: a row that nobody reads */
    union {
        int64_t at;
        void *handle; /* owned; NULL in a hole */
    };
    /* Which element this is, whatever was shuffled or sharded since its source. Random draws are
     * keyed by it. */
    uint64_t origin;
} sdbs_row;

/* For a table whose rows have to be parsed before they have columns, as a cache's records do. */
typedef struct sdbs_packing {
    /* Moves those of `rows` that are in `table` to tables with columns, where it can. */
    sdbs_code (*unpack)(struct sdbs_table *table, sdbs_row *rows, int64_t count, sdbs_error *error);
    /* Inside the host. Makes the object that a row stands for. */
    sdbs_code (*box)(const sdbs_row *row, void **handle, sdbs_error *error);
    void *owner;
} sdbs_packing;

typedef struct sdbs_table {
    sdbs_keeper keeper;
    atomic_long references;
    sdbs_layout *layout;         /* NULL if its rows are packed */
    const sdbs_packing *packing; /* NULL unless they are */
    /* If not 0, the table is one batch of so many elements, and its only row stands for all. */
    int64_t batch_size;
    /* Equal for tables that store the same types and fixed shapes in the same way, so that one loop
     * can copy from all of them. 0 if it is not known, as for a batch. */
    uint64_t likeness;
    bool lasting;
    sdbs_column columns[];
} sdbs_table;

/* A table with zeroed columns and one reference, which is the caller's. NULL if out of memory, or
 * if `layout` is NULL. Fill in the columns, finish it, make rows, and release it. */
sdbs_table *sdbs_table_new(sdbs_layout *layout);
/* Sets the likeness. */
void sdbs_table_finish(sdbs_table *table);

static inline sdbs_table *sdbs_table_retain(sdbs_table *table, int64_t references) {
    atomic_fetch_add_explicit(&table->references, references, memory_order_relaxed);
    return table;
}

/* These may enter the host. The first takes NULL too. */
void sdbs_table_release(void *table);
void sdbs_table_release_many(sdbs_table *table, int64_t references);

/* Keeps the tables of `rows` for as long as `table`, which points into them. False if out of
 * memory. */
bool sdbs_table_borrow(sdbs_table *table, const sdbs_row *rows, int64_t count);

/* Makes `column` fixed and in one piece at `data`, with a copy of `shape`. False if out of memory.
 */
bool sdbs_table_set_fixed(sdbs_table *table, int column, void *data, const int64_t *shape);

static inline bool sdbs_row_is_hole(const sdbs_row *row) {
    return !row->table && !row->handle;
}

/* Whether the row is one element in a table with columns. */
static inline bool sdbs_row_has_columns(const sdbs_row *row) {
    return row->table && row->table->layout && !row->table->batch_size;
}

/* Drops what the row owns and leaves a hole. This may enter the host, as may all that drop rows. */
void sdbs_row_clear(sdbs_row *row);

/* Of a row that has columns, for any column but one of objects. Good while the row is unchanged. */
static inline sdbs_cell sdbs_cell_of(const sdbs_row *row, int index) {
    const sdbs_column *column = &row->table->columns[index];
    if (column->storage == SDBS_CELLS)
        return column->cells[row->at];
    if (column->storage == SDBS_PLACE)
        return (sdbs_cell){.data = (const char *)&row->at, .length = 1};
    if (column->storage == SDBS_RAGGED) {
        int64_t start = column->starts[row->at], length = column->ends[row->at] - start;
        if (length < 0)
            return (sdbs_cell){0};
        return (sdbs_cell){
            .data = column->data + start * column->row_stride, length, column->shape};
    }
    bool scalar = row->table->layout->types[index].axes == 0;
    return (sdbs_cell){.data = column->data + row->at * column->row_stride,
                       .length = scalar ? 1 : column->shape[0],
                       .inner = scalar ? NULL : column->shape + 1,
                       .strides = column->strides,
                       .swap_bytes = column->swap_bytes};
}

/* Fills in `type->axes` lengths, and returns the bytes of the value as it would be delivered. */
int64_t sdbs_cell_shape(const sdbs_cell *cell, const sdbs_type *type, int64_t *shape);

/* Roughly the bytes that a row keeps alive in its table. */
int64_t sdbs_row_bytes(const sdbs_row *row);

#endif
