/* Copies rows out of tables into a batch: the inner loop of arrays -> shuffle -> batch. The same
 * code serves source arrays, cache hits, text and what native stages make. */
#ifndef SDBS_ROWS_GATHER_H
#define SDBS_ROWS_GATHER_H

#include "core/base/buffers.h"
#include "core/rows/block.h"

#define SDBS_MAX_PAD_BYTES 16

/* Whether a column has a pad value, and that value as one of its items. */
typedef struct sdbs_pad_item {
    bool given;
    char bytes[SDBS_MAX_PAD_BYTES];
} sdbs_pad_item;

/* Copies rows `first` to `end` - 1 of something. */
typedef void sdbs_copy_rows(void *work, int64_t first, int64_t end);

/* What a gather asks of the stage that it works for. */
typedef struct sdbs_gatherer {
    sdbs_buffers *buffers;
    /* A column whose longest first axis is `length` is padded to `padded_length`. 0 for neither. */
    int64_t length;
    int64_t padded_length;
    /* `again` says that an earlier column of this batch was padded. */
    sdbs_code (*pad)(struct sdbs_gatherer *self, sdbs_layout *layout, int column, bool again,
                     sdbs_pad_item *item, sdbs_error *error);
    /* Collates a column of objects, or leaves `*batch` NULL if they do not go together. */
    sdbs_code (*stack_objects)(struct sdbs_gatherer *self, const sdbs_row *rows, int64_t count,
                               int column, void **batch, sdbs_error *error);
    /* Runs `copy` over all `count` rows, sharing them among threads. */
    void (*share)(struct sdbs_gatherer *self, int64_t count, int64_t row_bytes,
                  sdbs_copy_rows *copy, void *work);
} sdbs_gatherer;

/* Makes a batch table. It leaves `*batch` NULL where the host has to collate the rows, or to say
 * what is wrong with them: if they are not all in tables of one signature, if their shapes differ
 * and there is no pad value, or if numbers are missing. Leaves the host if there is much to copy.
 */
sdbs_code sdbs_gather(sdbs_gatherer *gatherer, const sdbs_row *rows, int64_t count,
                      sdbs_table **batch, sdbs_error *error);

/* Whether all `rows` are in tables of one likeness. */
bool sdbs_rows_alike(const sdbs_row *rows, int64_t count);

/* Whether sdbs_gather_alike can copy this column. */
static inline bool sdbs_column_is_simple(const sdbs_column *column) {
    return column->storage == SDBS_PLACE ||
           (column->storage == SDBS_FIXED && !column->strides && !column->swap_bytes);
}

/* Copies a simple column of rows that are alike, one value after another. */
void sdbs_gather_alike(char *to, const sdbs_row *rows, int64_t count, int column);

/* Makes column `to` of `table` the cells of column `from` of `rows`, without copying their values.
 * The caller has the table borrow the rows. False if out of memory. */
bool sdbs_gather_cells(sdbs_table *table, int to, const sdbs_row *rows, int64_t count, int from);

/* Gives columns to the packed rows among `rows`, where it can. */
sdbs_code sdbs_unpack(sdbs_row *rows, int64_t count, sdbs_error *error);

/* Call before each of `rows` is read in turn, at `next`: starts loading those that follow. */
void sdbs_prefetch_rows(const sdbs_row *rows, int64_t count, int64_t next);

#endif
