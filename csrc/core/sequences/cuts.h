/* The plan of packing's mode "split": documents are joined, and cut into rows.
 *
 * It holds where each document ends in the joined tokens. A search through 10^8 of those would
 * miss the processor's cache some twenty times, so it also marks the document at every 2^shift-th
 * token, and searches only between two marks. One plan serves rows of any length. */
#ifndef SDBS_SEQUENCES_CUTS_H
#define SDBS_SEQUENCES_CUTS_H

#include "core/sequences/pieces.h"
#include "core/sequences/words.h"

typedef struct sdbs_cuts {
    struct {
        int64_t documents, tokens, shift;
    } size;
    const int64_t *ends;
    const int64_t *marks;
} sdbs_cuts;

/* Replaces the documents' lengths by their plan. */
sdbs_code sdbs_cuts_plan(sdbs_words *lengths, sdbs_error *error);
/* `words` must outlive `cuts`. */
sdbs_code sdbs_cuts_open(sdbs_cuts *cuts, const int64_t *words, int64_t count, sdbs_error *error);
/* Starts loading what these rows will need, so that their reads of memory overlap. */
void sdbs_cuts_prefetch(const sdbs_cuts *cuts, int64_t length, const int64_t *rows, int64_t count);
/* Appends the pieces of a row of `length` tokens. */
sdbs_code sdbs_cuts_row(const sdbs_cuts *cuts, int64_t length, int64_t row, sdbs_pieces *pieces,
                        sdbs_error *error);

#endif
