/* The input of an `apply`, as the user's function reads it.
 *
 * The function may hand its iterator to a thread of its own. Rows can only be made while the stage
 * is being read, so a thread that comes between two reads waits for the next. The tap's lock is
 * never held with another. */
#ifndef SDBS_OPS_APPLY_H
#define SDBS_OPS_APPLY_H

#include "core/plan/op.h"

/* Counted by reference, since the user may keep the iterator after its pass has ended. */
typedef struct sdbs_tap sdbs_tap;

/* What the stage asks of the host. Both are called inside it. */
typedef struct sdbs_tap_host {
    /* Makes the iterator over `tap`, which takes over one reference, also if it fails. */
    sdbs_code (*wrap)(sdbs_tap *tap, void **iterator, sdbs_error *error);
    sdbs_code (*box)(sdbs_row *row, void **handle, sdbs_error *error);
} sdbs_tap_host;

/* Gives the next element as a host object, or returns SDBS_END. */
sdbs_code sdbs_tap_next(sdbs_tap *tap, void **handle, sdbs_error *error);
void sdbs_tap_release(sdbs_tap *tap);

#endif
