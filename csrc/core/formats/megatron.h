/* Megatron's index of a file of tokens. It is little-endian, and nothing in it is aligned:
 *
 *     "MMIDIDX\0\0", u64 version 1, u8 dtype, u64 S, u64 D,
 *     int32[S] each sequence's tokens, int64[S] its first byte, int64[D] each document's first
 *     sequence (and then S), and perhaps int8[S] modes
 *
 * Opening checks the ends, in constant time. Each document is checked against its neighbours when
 * it is looked up, so that reading them all checks every offset. */
#ifndef SDBS_FORMATS_MEGATRON_H
#define SDBS_FORMATS_MEGATRON_H

#include <stdbool.h>

#include "core/base/error.h"
#include "core/formats/bytes.h"

typedef struct sdbs_megatron {
    const char *path; /* for messages */
    int64_t sequences, documents;
    int64_t data_bytes;
    int item_bytes;
    bool is_signed;
    const uint8_t *lengths, *offsets, *firsts;
} sdbs_megatron;

/* `data_bytes` is the size of the file of tokens. `path` and `bytes` must outlive `index`. */
sdbs_code sdbs_megatron_open(sdbs_megatron *index, const char *path, sdbs_bytes bytes,
                             int64_t data_bytes, sdbs_error *error);

/* Where a document lies in the file of tokens: from byte `*start` to byte `*stop`. */
sdbs_code sdbs_megatron_find(const sdbs_megatron *index, int64_t document, int64_t *start,
                             int64_t *stop, sdbs_error *error);

/* Starts loading what finding a document will read, if each document is one sequence, as is usual.
 */
static inline void sdbs_megatron_prefetch(const sdbs_megatron *index, int64_t document) {
    __builtin_prefetch(index->firsts + document * 8);
    if (document < index->sequences) {
        __builtin_prefetch(index->offsets + document * 8);
        __builtin_prefetch(index->lengths + document * 4);
    }
}

#endif
