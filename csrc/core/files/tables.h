/* Files whose chunks the host decodes into tables, as it does Parquet's row groups. */
#ifndef SDBS_FILES_TABLES_H
#define SDBS_FILES_TABLES_H

#include "core/files/pool.h"
#include "core/rows/block.h"

/* Called inside the host, on any thread. */
typedef struct sdbs_tables_host {
    /* Gives a table of all the chunk's rows, and what `pick` needs of it. */
    sdbs_code (*load)(void *host, int64_t chunk, int64_t rows, sdbs_table **table, void **handle,
                      int64_t *bytes, sdbs_error *error);
    /* Gives a table with copies of some rows of a loaded chunk. */
    sdbs_code (*pick)(void *host, void *handle, const int64_t *rows, int64_t count,
                      sdbs_table **table, sdbs_error *error);
    sdbs_code (*warn)(void *host, sdbs_error *error);
} sdbs_tables_host;

/* Takes over `chunks`, and the reference to `host`, unless there is no memory: then it gives NULL.
 */
sdbs_pool *sdbs_tables_start(sdbs_chunk *chunks, int64_t count, int64_t memory, int threads,
                             const sdbs_tables_host *calls, void *host);

/* Appends the rows at `positions`, or on failure those before the first that could not be read. */
sdbs_code sdbs_tables_read(sdbs_pool *pool, const int64_t *positions, int64_t count,
                           sdbs_block *out, sdbs_error *error);

#endif
