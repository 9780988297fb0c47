/* All the members of a tar archive, without their data: follows links, and makes up the samples. */
#ifndef SDBS_FORMATS_CATALOG_H
#define SDBS_FORMATS_CATALOG_H

#include "core/formats/index.h"

/* Starts zeroed. */
typedef struct sdbs_catalog {
    struct sdbs_listed *members;
    int64_t count;
    int64_t capacity;
    uint8_t *texts;
    int64_t text_bytes;
    int64_t text_capacity;
    sdbs_piece *pieces;
    int64_t piece_count;
    int64_t piece_capacity;
    bool has_links;
    bool followed;
} sdbs_catalog;

/* `start` is where the member's first header is. */
sdbs_code sdbs_catalog_add(sdbs_catalog *catalog, const sdbs_tar_member *member, int64_t start,
                           sdbs_error *error);

/* Once all are added: the member that member `number` is, or links to. It is still a link if that
 * leads to nothing in the archive. Its name and link are left empty. */
sdbs_code sdbs_catalog_follow(sdbs_catalog *catalog, int64_t number, sdbs_tar_member *target,
                              sdbs_error *error);

/* Once all are added: fills in the draft's samples. A chunk has those that start in one `stretch`.
 *
 * Adjacent members of one key make a run. A run joins the latest sample of its key, unless they
 * have a suffix in common: then the archive uses the key twice, and the run is a new sample. */
sdbs_code sdbs_catalog_draft(sdbs_catalog *catalog, int64_t stretch, sdbs_index_draft *draft,
                             sdbs_error *error);

void sdbs_catalog_free(sdbs_catalog *catalog);

#endif
