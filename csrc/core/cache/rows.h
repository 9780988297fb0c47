/* A store's records as rows of tables, so that batches are made without decoding them.
 *
 * A record travels as a place in one of two tables. Those that hold only numbers, in the model's
 * shapes, are in `fixed`, whose columns lie in the mapping. The rest are in `packed`, and are given
 * columns only if a stage asks for that. */
#ifndef SDBS_CACHE_ROWS_H
#define SDBS_CACHE_ROWS_H

#include "core/cache/store.h"
#include "core/rows/table.h"

typedef struct sdbs_stored_rows sdbs_stored_rows;

/* Both are called inside the host. */
typedef struct sdbs_record_functions {
    sdbs_code (*decode)(sdbs_stored_rows *rows, const char *record, void **handle,
                        sdbs_error *error);
    /* A layout with the structure of the record's element. Its types do not matter. */
    sdbs_code (*outline)(sdbs_stored_rows *rows, const char *record, sdbs_layout **layout,
                         sdbs_error *error);
} sdbs_record_functions;

struct sdbs_stored_rows {
    sdbs_store *store;
    const sdbs_record_functions *functions;
    sdbs_packing packing;
    sdbs_table *packed;
    /* NULL until a record like the model has been seen; then `packed` if it has more than numbers.
     */
    _Atomic(sdbs_table *) fixed;
    atomic_uint fixed_bytes; /* of each record in `fixed` */
    _Atomic(struct sdbs_known_form *) forms;
};

/* `rows` starts zeroed, and must not move. False if out of memory; free it even then. */
bool sdbs_stored_rows_init(sdbs_stored_rows *rows, sdbs_store *store,
                           const sdbs_record_functions *functions);
void sdbs_stored_rows_free(sdbs_stored_rows *rows);

/* Makes `out` the places of `records`, with a hole for each NULL, and counts those. */
sdbs_code sdbs_stored_rows_place(sdbs_stored_rows *rows, const char *const *records, int64_t count,
                                 sdbs_row *out, int64_t *holes, sdbs_error *error);

/* Makes `out` the places of the rows at `positions`, if sdbs_store_find_regular finds them all. It
 * uses `records` as room for `count` addresses. */
bool sdbs_stored_rows_place_regular(sdbs_stored_rows *rows, const int64_t *positions, int64_t count,
                                    const char **records, sdbs_row *out);

#endif
