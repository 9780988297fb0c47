/* A list of things that must live for as long as their keeper does. */
#ifndef SDBS_ROWS_KEEP_H
#define SDBS_ROWS_KEEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Such as free, sdbs_buffer_free or sdbs_host_release. */
typedef void sdbs_release(void *thing);

typedef struct sdbs_kept {
    sdbs_release *release;
    void *thing;
} sdbs_kept;

/* Starts zeroed. */
typedef struct sdbs_keeper {
    sdbs_kept *kept;
    int64_t count;
    int64_t capacity;
} sdbs_keeper;

/* Takes over `thing`. If there is no memory it releases the thing at once, and returns false. */
bool sdbs_keep(sdbs_keeper *keeper, sdbs_release *release, void *thing);

/* Memory that is freed with the rest, and is not initialised. NULL if there is none. */
void *sdbs_keep_memory(sdbs_keeper *keeper, int64_t count, int64_t item_bytes);

void sdbs_keeper_free(sdbs_keeper *keeper);

#endif
