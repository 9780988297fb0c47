/* The records of some indexed files, read by position.
 *
 * Reading has three steps, so that the bytes can go straight to where they are wanted: find the
 * records in the index; the caller gives each value its memory; read and check them. Local plain
 * files are read in place. The host fetches the others, a chunk at a time, into the pool. */
#ifndef SDBS_FILES_RECORDS_H
#define SDBS_FILES_RECORDS_H

#include "core/files/local.h"
#include "core/files/pool.h"
#include "core/formats/index.h"

typedef enum sdbs_access {
    SDBS_IN_PLACE,
    SDBS_BY_RANGE,   /* remote */
    SDBS_WHOLE_FILE, /* compressed */
} sdbs_access;

typedef struct sdbs_record_file {
    const char *name; /* for messages */
    sdbs_access access;
    sdbs_local_file local; /* `path` is NULL for a remote file */
    _Atomic(sdbs_index *) index;
    int64_t first; /* the position of its first record */
} sdbs_record_file;

typedef struct sdbs_records sdbs_records;
typedef struct sdbs_reading sdbs_reading;

/* Called inside the host, on any thread. */
typedef struct sdbs_record_host {
    /* Points each extent's `data` at those bytes of the file's content, which `*handle` keeps. */
    sdbs_code (*fetch)(void *host, int64_t file, sdbs_extent *extents, int64_t count, void **handle,
                       sdbs_error *error);
    /* Replaces a damaged index. Both must last as long as the host. */
    sdbs_code (*reindex)(void *host, int64_t file, sdbs_index *damaged, sdbs_index **index,
                         sdbs_error *error);
    sdbs_code (*warn)(void *host, sdbs_error *error);
    /* Makes the object of a TFRecord or a sample that is yet to be read, and points its values into
     * that object. */
    sdbs_code (*prepare)(const sdbs_records *records, sdbs_reading *reading, int64_t record,
                         void **handle, sdbs_error *error);
    /* Makes the object of a line that has been read: JSON, or text in another encoding. */
    sdbs_code (*parse)(const sdbs_records *records, const sdbs_reading *reading, int64_t record,
                       void **handle, sdbs_error *error);
} sdbs_record_host;

/* The caller fills in all but the pool, and keeps what they point at for as long as `host`. */
struct sdbs_records {
    sdbs_record_kind kind;
    bool is_utf8;               /* lines are checked to be */
    const sdbs_bytes *suffixes; /* of the tar members to read; NULL for all */
    int64_t suffix_count;
    sdbs_record_file *files;
    int64_t file_count;
    const sdbs_record_host *calls;
    void *host;
    sdbs_pool pool;
};

/* Takes over `records` and its `files`, from malloc, and the reference to `host`, unless it fails.
 * They go with sdbs_pool_release. */
sdbs_code sdbs_records_start(sdbs_records *records, int64_t memory, int threads, sdbs_error *error);

/* A line, a TFRecord, or a member of a sample. */
typedef struct sdbs_value {
    uint8_t *data;
    int64_t size; /* of a line: with its line end, until it is read */
    sdbs_index_member member;
} sdbs_value;

typedef struct sdbs_record {
    int64_t file;
    int64_t number; /* in its file */
    sdbs_bytes key; /* of a sample */
    int64_t first_value;
    int64_t value_count;
} sdbs_record;

/* Starts zeroed. After a failure, `count` is that of the good records before it. */
struct sdbs_reading {
    sdbs_record *records;
    int64_t *chunks; /* of each record */
    int64_t count;
    sdbs_value *values;
    int64_t value_count;
    int64_t value_capacity;
    int64_t bytes; /* the values' sizes as found */
    bool in_order;
};

sdbs_code sdbs_records_find(sdbs_records *records, const int64_t *positions, int64_t count,
                            sdbs_reading *reading, sdbs_error *error);
/* Each value's `data` must have room for its `size`. */
sdbs_code sdbs_records_read(sdbs_records *records, sdbs_reading *reading, sdbs_error *error);
void sdbs_reading_free(sdbs_reading *reading);

/* Words a record's file and place, as in "a.jsonl, line 7". */
void sdbs_records_place(const sdbs_records *records, const sdbs_reading *reading, int64_t record,
                        char *text, size_t size);

#endif
