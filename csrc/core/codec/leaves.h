/* Finds the values in encoded rows, so that batches are made without decoding them. */
#ifndef SDBS_CODEC_LEAVES_H
#define SDBS_CODEC_LEAVES_H

#include "core/codec/encoding.h"

/* What a form says of one leaf. */
typedef struct sdbs_leaf {
    int tag;   /* an sdbs_tag */
    char kind; /* NumPy's letter for numbers, or 0 for None, text and lists */
    int item_bytes;
    int axes; /* 1 for text and lists */
} sdbs_leaf;

/* Where one row has it. */
typedef struct sdbs_leaf_bytes {
    const char *data;
    int64_t bytes;
    int packing; /* of a list */
} sdbs_leaf_bytes;

/* Lists a form's leaves in order, in room for as many as it has bytes, and gives their number. That
 * is -1 unless all are None, str, bytes, lists, or numbers and arrays of them in native order. */
int64_t sdbs_form_leaves(sdbs_span form, sdbs_leaf *leaves);

/* Moves `row` past its next leaf, and fills in `leaf->axes` dimensions of `shape`. False if the
 * leaf is not there, or is a list of anything but packed numbers. */
bool sdbs_leaf_read(const sdbs_leaf *leaf, sdbs_encoded *row, int64_t *shape,
                    sdbs_leaf_bytes *found);

#endif
