/* The mapped files of `from_tokens`, and where each element lies in them. */
#ifndef SDBS_SEQUENCES_TOKEN_FILES_H
#define SDBS_SEQUENCES_TOKEN_FILES_H

#include "core/formats/megatron.h"
#include "core/plan/op.h"

/* Its elements are windows if it has a `window`, else those that `ends` lists if it has that, and
 * otherwise the documents of its `index`. */
typedef struct sdbs_token_file {
    int64_t first; /* the position of its first element among those of all files */
    const char *data;
    int64_t tokens;
    int64_t window;
    const int64_t *ends; /* in tokens */
    sdbs_megatron index;
} sdbs_token_file;

typedef struct sdbs_token_files {
    int item_bytes;
    bool is_signed;
    int64_t elements;
    int64_t count;
    sdbs_token_file files[];
} sdbs_token_files;

/* Fills in a cell for each position. On failure `*count` becomes how many it has. */
sdbs_code sdbs_token_files_find(const sdbs_token_files *files, const int64_t *positions,
                                int64_t *count, sdbs_cell *cells, sdbs_error *error);

/* Adds one to the length of each cell that is not empty, and does not end in `separator`. */
void sdbs_token_files_add_separators(const sdbs_token_files *files, int64_t separator,
                                     sdbs_cell *cells, int64_t count);

/* The files of a `from_tokens`, or NULL for any other stage. */
const sdbs_token_files *sdbs_token_files_of(const sdbs_stage *stage);

#endif
