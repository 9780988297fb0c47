/* Reads local files by position, from any number of threads, with few descriptors.
 *
 * All the files of a process share one set of open descriptors: a quarter of its limit. A file is
 * compared with its size and time when it is opened, and again every second while it is read.
 *
 * The set's lock is taken only to open a file, and nothing is taken under it. */
#ifndef SDBS_FILES_LOCAL_H
#define SDBS_FILES_LOCAL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/base/error.h"
#include "core/files/reads.h"

/* Starts zeroed, but for the first three. */
typedef struct sdbs_local_file {
    const char *path;
    int64_t size;
    int64_t modified;  /* in nanoseconds */
    atomic_int users;  /* 0 if it is closed; otherwise one more than its readers */
    atomic_bool fresh; /* it was read since the set last looked for one to close */
    _Atomic int64_t checked_at;
    int descriptor;
    int slot;
} sdbs_local_file;

/* Bytes of a file, and where they are to go. */
typedef struct sdbs_extent {
    int64_t offset;
    int64_t size;
    uint8_t *data;
} sdbs_extent;

/* Small reads that wait to be made together. Set `since`, and `count` to 0. */
typedef struct sdbs_local_reader {
    int64_t since;  /* a file is compared with its size and time, unless that was done after this */
    int64_t failed; /* after a failure: the tag of the first request that was not filled */
    int count;
    sdbs_read reads[SDBS_READS_AT_ONCE];
    sdbs_local_file *files[SDBS_READS_AT_ONCE];
    int64_t tags[SDBS_READS_AT_ONCE];
    uint8_t unwanted[2048]; /* reading a gap of up to this costs less than another read */
} sdbs_local_reader;

/* Has the extents filled by the time of the next flush; neighbours are read as one. After a failure
 * of either call, nothing waits. */
sdbs_code sdbs_local_request(sdbs_local_reader *reader, sdbs_local_file *file,
                             const sdbs_extent *extents, int64_t count, int64_t tag,
                             sdbs_error *error);
sdbs_code sdbs_local_flush(sdbs_local_reader *reader, sdbs_error *error);

/* Asks the system to bring the extents into its page cache. */
sdbs_code sdbs_local_advise(sdbs_local_file *file, const sdbs_extent *extents, int64_t count,
                            sdbs_error *error);

/* Fails if the file is no longer what it was. */
sdbs_code sdbs_local_check(sdbs_local_file *file, sdbs_error *error);

/* Nobody may be reading it. */
void sdbs_local_close(sdbs_local_file *file);

#endif
