/* What a packed row is made of. */
#ifndef SDBS_SEQUENCES_PIECES_H
#define SDBS_SEQUENCES_PIECES_H

#include "core/base/grow.h"

#define SDBS_MAX_PACK_LENGTH (1 << 24)
/* The start of a piece that is whatever is left of its document after its full rows. */
#define SDBS_REST (-1)

/* Lengths and places count the separator that packing appends. */
typedef struct sdbs_piece {
    int64_t document;
    int64_t start;
    int64_t count;
    bool ends; /* the plan says that the document ends with this piece */
} sdbs_piece;

/* Starts zeroed. */
typedef struct sdbs_pieces {
    sdbs_piece *items;
    int64_t count;
    int64_t capacity;
} sdbs_pieces;

/* Adds `count` pieces that are not yet written, and returns the first. NULL if out of memory. */
static inline sdbs_piece *sdbs_pieces_add(sdbs_pieces *pieces, int64_t count) {
    if (!sdbs_grow(&pieces->items, &pieces->capacity, sdbs_max(pieces->count + count, 32),
                   sizeof(sdbs_piece)))
        return NULL;
    pieces->count += count;
    return pieces->items + pieces->count - count;
}

#endif
