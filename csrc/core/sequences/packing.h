/* Writes packed rows, given their pieces and the documents that those are cut from. */
#ifndef SDBS_SEQUENCES_PACKING_H
#define SDBS_SEQUENCES_PACKING_H

#include "core/sequences/documents.h"
#include "core/sequences/pieces.h"
#include "core/sequences/words.h"

/* Documents in hand, and the rows that are to be made of them. Starts zeroed. */
typedef struct sdbs_packing_list {
    sdbs_block rows;
    sdbs_words positions; /* of each of `rows` in the input, for messages */
    sdbs_pieces pieces;   /* their `document` is a place in `rows` */
    sdbs_words ends;      /* for each packed row, where its pieces end */
} sdbs_packing_list;

/* Appends the packed rows, and forgets their pieces. They go straight into the batch that `out` is
 * for, if there is one. On failure it has appended those before the one that failed. */
sdbs_code sdbs_pack_rows(sdbs_context *context, const sdbs_stage *stage, sdbs_packing_list *list,
                         sdbs_block *out);

void sdbs_packing_list_free(sdbs_packing_list *list);

/* Packs a stream. The stage's `own` begins with an sdbs_packer. */
extern const struct sdbs_cursor_type sdbs_pack_cursor;

#endif
