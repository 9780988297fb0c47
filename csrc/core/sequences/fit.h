/* The plan of packing's mode "whole": best fit, longest first.
 *
 * A document of a row's length or more first fills as many rows as it can. These rows come first.
 * What is left of each document then goes, longest first, into the row with the least room that
 * holds it, or else into a new row. Among equal rests the earlier document goes first, and among
 * equal rows the one that has had that room the longest is taken.
 *
 * Rows are not placed one by one. If rows 0 to 999 each have room for 50 tokens, and 600 rests of
 * 20 tokens are next, then "rows 0 to 299 take two each" is a single step. So the work is one
 * counting sort, and a number of steps that depends on the row length and not on the documents.
 * A row's pieces are found by following its last step back to its first.
 *
 * Saved loader states rely on this order: it must never change. */
#ifndef SDBS_SEQUENCES_FIT_H
#define SDBS_SEQUENCES_FIT_H

#include "core/sequences/pieces.h"
#include "core/sequences/words.h"

typedef struct sdbs_fit {
    struct {
        int64_t documents, length, rows, full_rows, rests, long_documents, steps, runs;
    } size;
    const int64_t *sorted; /* the documents that have a rest, by its length */
    const struct sdbs_fit_long *long_documents;
    const struct sdbs_fit_step *steps;
    const struct sdbs_fit_run *runs;
} sdbs_fit;

/* Replaces the documents' lengths by their plan for rows of `length` tokens. */
sdbs_code sdbs_fit_plan(sdbs_words *lengths, int64_t length, sdbs_error *error);
/* `words` must outlive `fit`. */
sdbs_code sdbs_fit_open(sdbs_fit *fit, const int64_t *words, int64_t count, sdbs_error *error);
/* Appends a row's pieces. */
sdbs_code sdbs_fit_row(const sdbs_fit *fit, int64_t row, sdbs_pieces *pieces, sdbs_error *error);

#endif
