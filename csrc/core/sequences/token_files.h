/* The mapped files of `from_tokens`, and where each element lies in them. */
#ifndef SDBS_SEQUENCES_TOKEN_FILES_H
#define SDBS_SEQUENCES_TOKEN_FILES_H

#include "core/formats/megatron.h"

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

#endif
