/* Cuts a file, which arrives in blocks of any size, into records.
 *
 * A record that lies within one block is not copied. One that crosses blocks is gathered as its
 * bytes arrive, so memory follows what the file holds and never what a length field claims. Where
 * the blocks end changes neither the records nor the error. */
#ifndef SDBS_FORMATS_FRAMER_H
#define SDBS_FORMATS_FRAMER_H

#include <stdbool.h>

#include "core/base/error.h"
#include "core/formats/bytes.h"

/* Starts zeroed, but for `limit`. */
typedef struct sdbs_framer {
    size_t limit;   /* the most bytes in one record */
    int64_t count;  /* records so far */
    int64_t offset; /* where in the file the next record starts; lines leave it alone */
    bool ended;
    sdbs_bytes block; /* what is left of it */
    /* The start of a record that the blocks so far have not finished. */
    uint8_t *held;
    size_t held_size;
    size_t held_capacity;
    /* Lines: the block's next LF and CR, or its end; NULL until sought. */
    const uint8_t *next_lf;
    const uint8_t *next_cr;
    bool after_cr;
} sdbs_framer;

/* The block must stay in place until the format gives SDBS_END. An empty one ends the file. */
void sdbs_framer_feed(sdbs_framer *framer, sdbs_bytes block);
void sdbs_framer_free(sdbs_framer *framer);

/* A format: gives the next record, which is valid until the next call, or SDBS_END once the block
 * is used up. After a failure the framer can only be freed. */
typedef sdbs_code sdbs_format(sdbs_framer *framer, sdbs_bytes *record, sdbs_error *error);

/* Lines, without their LF, CRLF or CR. */
sdbs_format sdbs_next_line;

/* | length: u64 | its checksum: u32 | data | its checksum: u32 |, all little-endian. */
sdbs_format sdbs_next_tfrecord;

#define SDBS_TFRECORD_HEADER 12
#define SDBS_TFRECORD_TRAILER 4

/* The length that a header states, once it is checked. `is_first` only words the error. */
sdbs_code sdbs_tfrecord_length(const uint8_t *header, size_t limit, bool is_first, size_t *length,
                               sdbs_error *error);
sdbs_code sdbs_tfrecord_check(sdbs_bytes data, const uint8_t *trailer, sdbs_error *error);

/* For formats: points `*start` at the next `size` bytes, in one piece, or gives SDBS_END. */
sdbs_code sdbs_framer_peek(sdbs_framer *framer, size_t size, const uint8_t **start,
                           sdbs_error *error);
/* For formats: moves past the `size` bytes just peeked at, which stay valid until the next peek. */
void sdbs_framer_pass(sdbs_framer *framer, size_t size);

/* For formats: moves the block's next `size` bytes to the end of `held`. */
sdbs_code sdbs_framer_hold(sdbs_framer *framer, size_t size, sdbs_error *error);

#endif
