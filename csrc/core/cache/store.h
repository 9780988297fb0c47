/* Encoded rows by position, shared between processes with no server.
 *
 * A row is appended first and published after, by one compare-and-swap on its index entry, so a
 * kill at any moment leaves a good cache, and in a race the first row wins. A process checks each
 * row's checksum before it first uses it. Any thread may call anything but a build's own calls.
 *
 * Call all of these outside the host, unless they say otherwise. */
#ifndef SDBS_CACHE_STORE_H
#define SDBS_CACHE_STORE_H

#include "core/cache/tier.h"
#include "core/codec/encoding.h"

#define SDBS_STREAM (-1)
#define SDBS_IRREGULAR (-1)

typedef struct sdbs_store_options {
    const char *folder;
    const char *fingerprint;
    const char *label;
    int64_t length; /* or SDBS_STREAM */
    bool temporary; /* private to the user, and lives no longer than its processes */
    bool in_memory;
    int64_t budget;
    /* Where a new cache in memory makes its spill folder, or NULL. */
    const char *spill_root;
    int64_t spill_budget;
} sdbs_store_options;

/* What a user should be told, once each. */
typedef enum sdbs_store_news {
    SDBS_NEWS_SPILLED = 1,
    SDBS_NEWS_FULL = 2,
    SDBS_NEWS_DAMAGED = 4,
    SDBS_NEWS_READ_ONLY = 8,
    SDBS_NEWS_RANDOM = 16,
} sdbs_store_news;

typedef struct sdbs_model {
    sdbs_encoded row; /* its data is the schema */
    uint32_t checksum;
} sdbs_model;

/* Only the files of this folder write these fields, but for `news`. */
typedef struct sdbs_store {
    sdbs_header header;
    sdbs_tier tiers[SDBS_TIERS];
    /* Mapped, or while a stream is built, allocated. Slots from `slots` on are empty. */
    atomic_uint_least64_t *index;
    int64_t slots;
    /* If the index may have holes: for each page, whether it is known not to be one. */
    atomic_bool *pages;
    int index_file;                  /* open if there are `pages` */
    atomic_uint_least64_t *verified; /* a bit for each slot */
    _Atomic(sdbs_model *) model;
    atomic_bool own_model; /* there was no room for it, so other processes' rows cannot be read */
    atomic_bool on_huge_pages;
    bool read_only;
    bool building;   /* this is the builder: it adds the rows, finishes, and only then reads */
    bool inspecting; /* damage is counted, and neither mended nor raised */
    unsigned generation;
    atomic_uint reach; /* how far into a record a lookup starts loading */
    /* The size of every verified record, if all are regular: like the model, and with their
     * position as their origin. 0 while there are none. */
    atomic_int_least64_t regular_bytes;
    atomic_uint news, told;
    atomic_int_least64_t damaged;
} sdbs_store;

/* Opens a cache, making it if need be. For a stream this waits until it is built, or until it is
 * this store's turn to build it. Fails with SDBS_CACHE_FULL if there is no room for an index, or if
 * the builder that it waited for ran out. */
sdbs_code sdbs_store_open(const sdbs_store_options *options, sdbs_store **store, sdbs_error *error);

/* Opens a cache as it is, read-only and without waiting for a build. ENOENT if there is none. */
sdbs_code sdbs_store_inspect(const char *folder, sdbs_store **store, sdbs_error *error);

/* False once its files have been removed, replaced or cut: then it is time to open it again. */
bool sdbs_store_is_current(sdbs_store *store);

/* Lets go of the locks, as an exit would; a build that is not finished is given up. */
void sdbs_store_unlock(sdbs_store *store);
/* On either side of the host, and in a forked child too. */
void sdbs_store_close(sdbs_store *store);

/* On either side. Gives the model, or NULL while no row has been stored. */
sdbs_code sdbs_store_model(sdbs_store *store, const sdbs_model **model, sdbs_error *error);
/* Makes `row` the model unless there is one, and gives whichever that is. With no room it is this
 * process's alone, and the store takes no rows. */
sdbs_code sdbs_store_offer_model(sdbs_store *store, const sdbs_encoded *row,
                                 const sdbs_model **model, sdbs_error *error);

/* On either side. Gives each position's record, which is good until the store is closed, or NULL
 * for a miss. A damaged row is a miss, except in a stream: then this fails, and `*found` is the
 * number of good records before it. */
sdbs_code sdbs_store_find(sdbs_store *store, const int64_t *positions, int64_t count,
                          const char **records, int64_t *found, sdbs_error *error);

/* On either side. The same without reading the records, which saves a miss of the processor's cache
 * for each. False unless every one is there, verified and regular. */
bool sdbs_store_find_regular(sdbs_store *store, const int64_t *positions, int64_t count,
                             const char **records);

/* On either side. Adds a record, with no checksum yet. */
void sdbs_record_write(sdbs_rope *records, const sdbs_draft *draft, uint64_t origin,
                       const sdbs_model *model);
/* On either side. False if the record holds no row. */
bool sdbs_record_read(const char *record, const sdbs_model *model, sdbs_encoded *row);

/* These two take a record that sdbs_record_read accepts. */
static inline uint64_t sdbs_record_origin(const char *record) {
    uint64_t origin;
    memcpy(&origin, record + sizeof(sdbs_prefix), sizeof origin);
    return origin;
}

/* Whether it leaves out both its form and its sizes. */
static inline bool sdbs_record_is_like_model(const char *record) {
    const char *counts = record + sizeof(sdbs_prefix) + sizeof(uint64_t);
    return memcmp(counts, "\0", 2) == 0;
}

/* Stores the records in `size` bytes, whose checksums it fills in, as far as there is room. While
 * building they are the next rows, `positions` is NULL, and having no room is a failure. */
sdbs_code sdbs_store_add(sdbs_store *store, char *records, int64_t size, const int64_t *positions,
                         sdbs_error *error);
/* Lets other processes see how far a build is. */
void sdbs_store_report(sdbs_store *store);
sdbs_code sdbs_store_finish(sdbs_store *store, sdbs_error *error);

/* On either side. The sdbs_store_news that has not been taken before. */
unsigned sdbs_store_take_news(sdbs_store *store);

typedef struct sdbs_store_counts {
    int64_t rows[SDBS_TIERS];
    int64_t bytes;
    bool full;
} sdbs_store_counts;

sdbs_store_counts sdbs_store_count(sdbs_store *store);

/* On either side. Whether nearly all rows are there, to judge by a sample. */
bool sdbs_store_is_warm(const sdbs_store *store);

/* Makes the next to open this cache start it afresh. Those who have it open go on as they were. */
void sdbs_store_discard(sdbs_store *store);

/* On either side. Fails with which space ran out, and what to change. */
sdbs_code sdbs_store_say_full(sdbs_store *store, sdbs_error *error);

/* For store.c and open.c: these fail, in the words that users see. The second ends a build. */
sdbs_code sdbs_store_fail_damaged(const sdbs_store *store, const char *what, sdbs_error *error);
sdbs_code sdbs_store_fail_full(sdbs_store *store, sdbs_error *error);

#endif
