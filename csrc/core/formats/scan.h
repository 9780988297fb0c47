/* Goes through a file once and drafts its index. It looks at as little as it can: all of a file of
 * lines, but only the headers of TFRecords and of a tar. The data is checked when it is read.
 *
 * The message of a CorruptDataError starts with the place, as in "byte 512: ". */
#ifndef SDBS_FORMATS_SCAN_H
#define SDBS_FORMATS_SCAN_H

#include "core/formats/catalog.h"

typedef struct sdbs_scan {
    sdbs_index_draft draft;
    int64_t position; /* of the next byte to be fed */

    int64_t line_start;
    bool after_cr;
    bool has_content; /* JSON lines: the line is known not to be blank */
    uint32_t letter;  /* JSON lines: the bytes so far of what may be a wide space */

    sdbs_framer tfrecords;
    int64_t record_end;

    sdbs_tar tar;
    sdbs_catalog catalog;

    int64_t window; /* how much sdbs_scan_read reads at once */
} sdbs_scan;

/* Only lines can `start` past byte 0: after a byte-order mark, or after an LF. */
void sdbs_scan_init(sdbs_scan *scan, sdbs_record_kind kind, int64_t start);
void sdbs_scan_free(sdbs_scan *scan);

/* After a failure of any of these, the scan can only be freed. */
sdbs_code sdbs_scan_feed(sdbs_scan *scan, sdbs_bytes block, sdbs_error *error);

/* Passes over at most `most` bytes that need not be seen, which must exist. Returns how many. */
int64_t sdbs_scan_skip(sdbs_scan *scan, int64_t most);

/* Feeds from a file until `position` reaches `stop`, or until `deadline`. */
sdbs_code sdbs_scan_read(sdbs_scan *scan, int descriptor, int64_t stop, int64_t deadline,
                         sdbs_error *error);

/* Lines: goes on to where `later` has got, which started at this scan's position. */
sdbs_code sdbs_scan_join(sdbs_scan *scan, const sdbs_scan *later, sdbs_error *error);

/* The file has ended: completes the draft, but for its identity. A chunk is made of the records
 * that start in one `stretch` of bytes. */
sdbs_code sdbs_scan_finish(sdbs_scan *scan, int64_t stretch, sdbs_error *error);

/* Words the place that the scan has reached. */
void sdbs_scan_place(const sdbs_scan *scan, char *text, size_t size);

#endif
