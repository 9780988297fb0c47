/* A native stage replaces one field of each row by an array, outside the host and on many threads.
 *
 * The stage finds the field, derives the key, and provides the memory, which is the batch's own
 * where it can be. A new kind of work needs only an sdbs_native. */
#ifndef SDBS_OPS_NATIVE_H
#define SDBS_OPS_NATIVE_H

#include "core/rows/table.h"

/* A value that the work reads. The cell is empty where the content is SDBS_OBJECTS, as it also is
 * for a tuple or a mapping: only `sdbs_native_ask` can tell what those are. */
typedef struct sdbs_value {
    sdbs_type type;
    sdbs_cell cell;
} sdbs_value;

/* The work on one row. */
typedef struct sdbs_native_call sdbs_native_call;

/* Begins a struct that holds the work's arguments. The stage gets it in a capsule "sdbs.native". */
typedef struct sdbs_native {
    /* Must get its output exactly once, unless it fails. `key` is 0 unless the stage is random. */
    sdbs_code (*run)(const struct sdbs_native *self, const sdbs_value *input, uint64_t key,
                     sdbs_native_call *call, sdbs_error *error);
    sdbs_type type;    /* of the output, which is numbers */
    int64_t row_bytes; /* of the output, if that always has one shape; otherwise 0 */
    /* If the field is a mapping, the input is the first of these keys that it has and that is not
     * None. The list ends with NULL, and may be NULL. */
    const char *const *inner_keys;
} sdbs_native;

/* Room for the output, C-ordered and of `shape`. NULL, with `error` set, if there is no memory. */
void *sdbs_native_output(sdbs_native_call *call, const int64_t *shape, sdbs_error *error);

/* Asks the host: `*answer` is what the stage's `ask(value, note)` returned, and is good until `run`
 * returns. The value is `about`, or the input if that is NULL. Leaves the host again. */
sdbs_code sdbs_native_ask(sdbs_native_call *call, const sdbs_value *about, const char *note,
                          sdbs_value *answer, sdbs_error *error);

/* Text that names the row in messages: its "__key__", or else the field's "path". The cell is empty
 * if it has neither. */
sdbs_cell sdbs_native_row_name(const sdbs_native_call *call);

#endif
