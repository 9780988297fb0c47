/* The index of one file: where each of its records lies. docs/files.md draws the stored format.
 *
 * An index is a head, which is small and kept in memory, and a body, which is mapped when a record
 * is first looked up. Each page of the body is checked when it is first used, so opening takes the
 * same time for any number of records. Any number of threads may look records up at once.
 *
 * Every failure here means the same to a caller: make the index again. */
#ifndef SDBS_FORMATS_INDEX_H
#define SDBS_FORMATS_INDEX_H

#include <stdatomic.h>

#include "core/formats/tar.h"

#define SDBS_INDEX_FORMAT 1
#define SDBS_IDENTITY_BYTES 16

/* Stored: only add to these. */
typedef enum sdbs_record_kind {
    SDBS_LINES,
    SDBS_JSON_LINES,
    SDBS_TFRECORDS,
    SDBS_TAR_SAMPLES,
    SDBS_RECORD_KINDS,
} sdbs_record_kind;

typedef struct sdbs_index_summary {
    sdbs_record_kind kind;
    uint8_t identity[SDBS_IDENTITY_BYTES]; /* of the file as it was scanned; the host's to choose */
    int64_t records;
    int64_t content_bytes; /* after decompression */
    int64_t chunks;
    /* Blank JSON lines. Of a tar, the low half counts links that lead out of it, and the high half
     * keys that begin a second sample. */
    int64_t omitted;
} sdbs_index_summary;

typedef struct sdbs_index_chunk {
    int64_t records;
    int64_t bytes;
} sdbs_index_chunk;

/* What a scan found. Record i lies from offsets[i] to offsets[i + 1]: in the file, or for tar among
 * `entries`, which describe the samples. */
typedef struct sdbs_index_draft {
    sdbs_index_summary summary;
    sdbs_index_chunk *chunks;
    int64_t chunk_capacity;
    int64_t *offsets;
    int64_t offset_capacity;
    uint8_t *entries;
    int64_t entry_bytes;
    int64_t entry_capacity;
} sdbs_index_draft;

/* Begins the entry of a sample. Its members follow, with their suffixes put in lower case. */
sdbs_code sdbs_index_draft_add_key(sdbs_index_draft *draft, sdbs_bytes key, sdbs_error *error);
sdbs_code sdbs_index_draft_add_member(sdbs_index_draft *draft, sdbs_bytes suffix,
                                      sdbs_tar_content content, const sdbs_piece *pieces,
                                      sdbs_error *error);
/* Counts a record in the last chunk, or in a new one. */
sdbs_code sdbs_index_draft_count(sdbs_index_draft *draft, bool new_chunk, sdbs_index_chunk more,
                                 sdbs_error *error);
int64_t sdbs_index_draft_head_size(const sdbs_index_draft *draft);
/* Writes the head, and returns the body, which the caller frees; or NULL if there is no memory.
 * Afterwards the draft can only be freed. */
uint8_t *sdbs_index_draft_seal(sdbs_index_draft *draft, uint8_t *head, int64_t *body_bytes);
void sdbs_index_draft_free(sdbs_index_draft *draft);

typedef struct sdbs_index {
    sdbs_index_summary summary;
    int64_t head_bytes;
    int64_t body_bytes;
    uint8_t *head;
    char *path;                     /* NULL if the image is the caller's */
    _Atomic(const uint8_t *) image; /* the head and then the body; NULL until it is needed */
    bool mapped;
    atomic_bool *checked; /* for each page of the body */
} sdbs_index;

/* `index` starts zeroed, and is to be freed even if these fail. No descriptor stays open. */
sdbs_code sdbs_index_open(sdbs_index *index, const char *path, sdbs_error *error);
/* `image` must outlive the index. */
sdbs_code sdbs_index_view(sdbs_index *index, sdbs_bytes image, sdbs_error *error);
void sdbs_index_free(sdbs_index *index);

sdbs_index_chunk sdbs_index_chunk_at(const sdbs_index *index, int64_t chunk);
/* Checks every page now. */
sdbs_code sdbs_index_check(sdbs_index *index, sdbs_error *error);

/* Says that `record` will soon be looked up. */
void sdbs_index_prefetch(sdbs_index *index, int64_t record);
/* Where a line or TFRecord lies, with its line end or framing. It is within the content. */
sdbs_code sdbs_index_span(sdbs_index *index, int64_t record, int64_t *start, int64_t *stop,
                          sdbs_error *error);

typedef struct sdbs_index_member {
    sdbs_bytes suffix;
    sdbs_tar_content content; /* it and its header block are within the file's content */
    const uint8_t *pieces;
} sdbs_index_member;

/* A sample's key, and its members: take them with sdbs_index_next_member until none is left. What
 * these point at lasts as long as the index. */
sdbs_code sdbs_index_sample(sdbs_index *index, int64_t record, sdbs_bytes *key, sdbs_bytes *members,
                            sdbs_error *error);
sdbs_code sdbs_index_next_member(const sdbs_index *index, sdbs_bytes *members,
                                 sdbs_index_member *member, sdbs_error *error);
sdbs_piece sdbs_index_piece(const sdbs_index_member *member, int64_t piece);

#endif
