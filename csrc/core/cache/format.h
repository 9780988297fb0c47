/* The files of a cache. This layout is permanent; docs/cache.md draws it.
 *
 *     header   one sdbs_header
 *     index    a u64 entry for the model, then one for each row; 0 until it is published
 *     rows     records, in any order, and what a race or a kill left between them
 *     lock     empty
 *     notes    optional, and not read here: what the fingerprint was made from
 *
 * A cache in memory may have a second folder to spill to, with `rows`, `lock` and perhaps `index`.
 * Files are only ever appended to or unlinked, never cut, so a mapping of one stays good. */
#ifndef SDBS_CACHE_FORMAT_H
#define SDBS_CACHE_FORMAT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "core/base/error.h"

#define SDBS_CACHE_FORMAT 1
#define SDBS_FINGERPRINT_DIGITS 32

#define SDBS_HEADER_FILE "header"
#define SDBS_NEW_HEADER_FILE "header.new"
#define SDBS_INDEX_FILE "index"
#define SDBS_ROWS_FILE "rows"
#define SDBS_NOTES_FILE "notes"

typedef enum sdbs_tier_number { SDBS_HOME, SDBS_SPILL, SDBS_TIERS } sdbs_tier_number;

typedef enum sdbs_phase {
    SDBS_PHASE_INDEXED = 1,  /* filled on each miss, by anyone */
    SDBS_PHASE_BUILDING = 2, /* a stream, with no index yet */
    SDBS_PHASE_BUILT = 3,
    SDBS_PHASE_NO_ROOM = 4, /* a stream whose builder gave up, which its waiters must learn */
} sdbs_phase;

/* Every later format keeps the size and the first three fields, so that this one can tell a newer
 * cache from a damaged one. */
typedef struct sdbs_header {
    uint32_t checksum; /* of the rest */
    char magic[8];
    uint32_t format;
    uint64_t identity; /* random: no record of an earlier cache in this folder passes as its own */
    int64_t rows;      /* of a stream that is being built: so far */
    int64_t spilled_rows; /* of a stream */
    uint8_t phase;
    uint8_t index_tier;
    uint8_t in_memory;
    uint8_t unused[21];
    char fingerprint[SDBS_FINGERPRINT_DIGITS];
    char label[416];  /* for people; ends in a zero */
    char spill[3584]; /* a folder, or empty; ends in a zero */
} sdbs_header;

_Static_assert(sizeof(sdbs_header) == 4096, "one page, so that a kill cannot tear a write");

typedef enum sdbs_header_status {
    SDBS_HEADER_GOOD,
    SDBS_HEADER_ABSENT,
    SDBS_HEADER_DAMAGED,
    SDBS_HEADER_NEWER,
    SDBS_HEADER_UNREADABLE, /* see errno */
} sdbs_header_status;

sdbs_header_status sdbs_header_read(int folder, sdbs_header *header);
/* These two fill in the first three fields, and return 0 or an errno. An update needs no room. */
int sdbs_header_create(int folder, sdbs_header *header);
int sdbs_header_update(int folder, sdbs_header *header);

/* An entry is 0xA5 in the top byte, the tier in the next bit, and the record's offset below it. */
#define SDBS_ENTRY_MARK (UINT64_C(0xA5) << 56U)
#define SDBS_ENTRY_SPILLED (UINT64_C(1) << 55U)

static inline uint64_t sdbs_entry(sdbs_tier_number tier, int64_t offset) {
    return SDBS_ENTRY_MARK | (tier == SDBS_SPILL ? SDBS_ENTRY_SPILLED : 0) | (uint64_t)offset;
}

static inline sdbs_tier_number sdbs_entry_tier(uint64_t entry) {
    return entry & SDBS_ENTRY_SPILLED ? SDBS_SPILL : SDBS_HOME;
}

/* Past the end of any file, if the mark is wrong. */
static inline int64_t sdbs_entry_offset(uint64_t entry) {
    uint64_t offset = (entry ^ SDBS_ENTRY_MARK) & ~SDBS_ENTRY_SPILLED;
    return (int64_t)(offset < SDBS_ENTRY_SPILLED ? offset : SDBS_ENTRY_SPILLED);
}

/* A record is this prefix and a row as in encoding.h. The model's has the form and sizes of the
 * first row that was stored, and the schema for its data. */
typedef struct sdbs_prefix {
    uint32_t checksum;
    uint32_t bytes; /* with the prefix */
} sdbs_prefix;

static inline sdbs_prefix sdbs_prefix_of(const char *record) {
    sdbs_prefix prefix;
    memcpy(&prefix, record, sizeof prefix);
    return prefix;
}

/* What a record must belong to. Its checksum covers this as well, and so the entry that led to it.
 */
typedef struct sdbs_belonging {
    uint64_t identity;
    int64_t slot;            /* its place in the index: 0, or a row's position + 1 */
    uint64_t model_checksum; /* 0 for the model itself */
} sdbs_belonging;

uint32_t sdbs_record_checksum(const char *record, sdbs_belonging belonging);

/* Opens a regular file of a cache, never through a link. Returns it, or -1 and sets errno. */
int sdbs_file_open(int folder, const char *name, int flags);
/* Returns 0 or an errno. */
int sdbs_file_write(int file, const void *bytes, int64_t size);
bool sdbs_means_no_room(int system_errno);

#endif
