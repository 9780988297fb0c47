/* Tells whether a name has come before, from hashes of the first million: 16 MiB at most. */
#ifndef SDBS_FORMATS_SEEN_H
#define SDBS_FORMATS_SEEN_H

#include "core/formats/bytes.h"

/* Starts zeroed. */
typedef struct sdbs_seen {
    uint64_t *slots; /* a hash, or 0 */
    size_t size;
    size_t count;
} sdbs_seen;

/* False if there is no memory. */
bool sdbs_seen_add(sdbs_seen *seen, sdbs_bytes name, bool *again);
void sdbs_seen_free(sdbs_seen *seen);

#endif
