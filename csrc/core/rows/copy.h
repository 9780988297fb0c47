/* Copies between arrays of any strides, and stacks them into batches. */
#ifndef SDBS_ROWS_COPY_H
#define SDBS_ROWS_COPY_H

#include "core/rows/table.h"

#define SDBS_MAX_AXES 64

/* Up to so many bytes, a copy costs less than leaving the host and coming back. */
#define SDBS_BRIEF_COPY (INT64_C(128) << 10)

typedef struct sdbs_view {
    const char *data;
    const int64_t *shape;
    const int64_t *strides;
} sdbs_view;

/* Copies `from` into the leading corner of a C-ordered array of shape `shape`. */
void sdbs_copy_view(char *to, const int64_t *shape, sdbs_view from, int axes, int64_t item_bytes);

/* Writes `count` C-ordered arrays of shape `shape`, one from each view. Where a view is smaller,
 * the item at `padding` fills the rest; it may be NULL if none is. */
void sdbs_stack(char *to, const int64_t *shape, const sdbs_view *views, int64_t count, int axes,
                int64_t item_bytes, const void *padding);

/* Writes a value as a C-ordered array of `shape`, in native byte order and at its type's full
 * width. Where the value is smaller, the item at `padding` fills the rest; it may be NULL if it is
 * not. */
void sdbs_copy_cell(char *to, const int64_t *shape, const sdbs_cell *cell, const sdbs_type *type,
                    const void *padding);

#endif
