/* Copies rows out of tables: the inner loop of arrays -> shuffle -> batch. */
#ifndef SDBS_ROWS_GATHER_H
#define SDBS_ROWS_GATHER_H

#include "core/base/buffers.h"
#include "core/rows/block.h"

/* The layout that all `rows` share as places in source tables, or NULL. */
const sdbs_layout *sdbs_shared_layout(const sdbs_row *rows, int64_t count);

/* Call before each of `rows` is read in turn, at `next`: starts loading those that follow. */
void sdbs_prefetch_rows(const sdbs_row *rows, int64_t count, int64_t next);

/* Writes one column of one row, C-ordered and in native byte order. */
void sdbs_gather_row(char *to, const sdbs_row *row, int column);

/* The same for rows that share a layout. Leaves the host if that is much to copy. */
void sdbs_gather_column(char *to, const sdbs_row *rows, int64_t count, int column);

/* Gathers every column into a new batch table. NULL if out of memory. */
sdbs_table *sdbs_gather(const sdbs_row *rows, int64_t count, sdbs_buffers *buffers);

#endif
