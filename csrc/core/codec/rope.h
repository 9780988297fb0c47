/* Bytes in the making. Small pieces are copied in; large ones are only pointed at, so that they
 * are copied once, to where they are going. */
#ifndef SDBS_CODEC_ROPE_H
#define SDBS_CODEC_ROPE_H

#include <stdbool.h>
#include <stdint.h>

/* Stands before copied[after]. */
typedef struct sdbs_loan {
    int64_t after;
    const char *bytes;
    int64_t size;
} sdbs_loan;

/* Starts zeroed. Once memory has run out it stays `failed` and takes nothing more, so a writer
 * checks once, at the end. */
typedef struct sdbs_rope {
    int64_t size; /* copied and borrowed */
    char *copied;
    int64_t copied_size, copied_capacity;
    sdbs_loan *loans;
    int64_t loan_count, loan_capacity;
    bool failed;
} sdbs_rope;

/* `size` more bytes for the caller to fill before the next call. NULL if it has failed. */
char *sdbs_rope_extend(sdbs_rope *rope, int64_t size);
void sdbs_rope_add(sdbs_rope *rope, const void *bytes, int64_t size);
void sdbs_rope_add_byte(sdbs_rope *rope, int byte);
/* Seven bits a byte, lowest first; a set top bit means that more follow. */
void sdbs_rope_add_count(sdbs_rope *rope, int64_t count);
/* `bytes` must outlive this rope, and those that it is joined to. */
void sdbs_rope_borrow(sdbs_rope *rope, const void *bytes, int64_t size);
/* Adds zeros until the size is a multiple of SDBS_ALIGNMENT. */
void sdbs_rope_align(sdbs_rope *rope);
void sdbs_rope_join(sdbs_rope *rope, const sdbs_rope *more);

void sdbs_rope_copy(const sdbs_rope *rope, char *to);
/* Empties it and keeps its memory. */
void sdbs_rope_clear(sdbs_rope *rope);
void sdbs_rope_free(sdbs_rope *rope);

#endif
