/* Reads a tar archive, which arrives in blocks of any size, as members and their data.
 *
 * It knows the v7, ustar, GNU and pax dialects, with long names and sparse members. As in the
 * framer, memory follows what the file holds, and where the blocks end changes nothing. */
#ifndef SDBS_FORMATS_TAR_H
#define SDBS_FORMATS_TAR_H

#include "core/formats/framer.h"

#define SDBS_TAR_BLOCK 512

typedef enum sdbs_tar_kind {
    SDBS_TAR_FILE,
    SDBS_TAR_HARD_LINK,
    SDBS_TAR_SYMBOLIC_LINK,
    SDBS_TAR_OTHER, /* a folder, a device, a label */
} sdbs_tar_kind;

/* A stretch of a sparse member that is stored. The rest is zeros. */
typedef struct sdbs_piece {
    int64_t at;
    int64_t size;
} sdbs_piece;

/* Where a member's content lies in the archive. */
typedef struct sdbs_tar_content {
    int64_t offset;
    int64_t stored;      /* bytes from `offset` on: the pieces, one after the other */
    int64_t size;        /* with the holes */
    int64_t piece_count; /* 0 if there are no holes, or nothing else */
    uint32_t check;      /* the CRC32C of the header block before `offset` */
} sdbs_tar_content;

typedef struct sdbs_tar_member {
    sdbs_tar_kind kind;
    sdbs_bytes name;
    sdbs_bytes link;
    sdbs_tar_content content;
    const sdbs_piece *pieces; /* in order, apart, and within the content's size */
} sdbs_tar_member;

/* A name that the parser keeps. */
typedef struct sdbs_tar_text {
    uint8_t *data;
    int64_t size;
    int64_t capacity;
    int rank; /* of the header that gave it; 0 if none has */
} sdbs_tar_text;

/* Starts zeroed, but for `input.limit`. Feed `input`. */
typedef struct sdbs_tar {
    sdbs_framer input;      /* `offset` is how far the archive has been read */
    sdbs_tar_member member; /* the latest, until the next one's headers begin */
    int64_t start;          /* of that member's first header */

    int state;
    uint8_t type;
    int64_t left;   /* bytes of the current extension or piece */
    int64_t end;    /* of the member, with its padding */
    int64_t piece;  /* the next one */
    int64_t at;     /* in the member's content */
    int64_t size;   /* from a pax header, or -1 */
    int64_t spread; /* a sparse member's size, or -1 */
    bool map_in_data;
    int64_t map_numbers; /* read so far */
    int64_t map_length;  /* pieces announced */
    int64_t number;      /* being read, or -1 */
    sdbs_tar_text name;
    sdbs_tar_text link;
    sdbs_piece *pieces;
    int64_t piece_capacity;
} sdbs_tar;

typedef struct sdbs_tar_event {
    bool is_member;  /* `member` is new; otherwise here is some of its content */
    sdbs_bytes data; /* within the block */
    int64_t at;
} sdbs_tar_event;

/* Gives the next event, or SDBS_END once the block is used up. A failure concerns the member at
 * `start`, and after it the parser can only be freed. */
sdbs_code sdbs_tar_next(sdbs_tar *tar, sdbs_tar_event *event, sdbs_error *error);

/* After SDBS_END: passes over at most `most` bytes of the member's content. Returns how many. */
int64_t sdbs_tar_skip(sdbs_tar *tar, int64_t most);

void sdbs_tar_free(sdbs_tar *tar);

/* Cuts "v1.0/a.seg.png" into "v1.0/a" and "seg.png". False for what is no part of a sample: a name
 * without a dot, a hidden one such as the `._name` files that macOS adds, or what WebDataset keeps
 * for metadata: a top-level name such as `__meta__`, and all below it. */
bool sdbs_tar_split_name(sdbs_bytes name, sdbs_bytes *key, sdbs_bytes *suffix);

#endif
