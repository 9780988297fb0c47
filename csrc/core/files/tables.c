#include "core/files/tables.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/host.h"
#include "core/files/group.h"

typedef struct tables {
    const sdbs_tables_host *calls;
    void *host;
    sdbs_pool pool;
} tables;

typedef struct decoded {
    sdbs_table *table;
    void *handle;
} decoded;

static void drop(void *value) {
    decoded *chunk = value;
    sdbs_table_release(chunk->table);
    sdbs_host_release(chunk->handle);
    free(chunk);
}

static sdbs_code load(void *owner, int64_t number, sdbs_loaded *loaded, sdbs_error *error) {
    tables *self = owner;
    decoded *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return sdbs_fail_memory(error);
    sdbs_host_enter();
    sdbs_code code = self->calls->load(self->host, number, self->pool.chunks[number].rows,
                                       &chunk->table, &chunk->handle, &loaded->bytes, error);
    if (code) {
        drop(chunk);
        return code;
    }
    self->pool.counts.read_bytes += self->pool.chunks[number].bytes;
    loaded->value = chunk;
    return SDBS_OK;
}

static sdbs_code warn(void *owner, sdbs_error *error) {
    const tables *self = owner;
    sdbs_host_enter();
    return self->calls->warn(self->host, error);
}

static void destroy(void *owner) {
    sdbs_host_release(((tables *)owner)->host);
    free(owner);
}

sdbs_pool *sdbs_tables_start(sdbs_chunk *chunks, int64_t count, int64_t memory, int threads,
                             const sdbs_tables_host *calls, void *host) {
    static const sdbs_pool_owner owner = {load, drop, warn, destroy};
    tables *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    self->calls = calls;
    self->host = host;
    sdbs_pool_init(&self->pool, chunks, count, memory, threads, &owner, self);
    return &self->pool;
}

/* Rows are places in their chunk, and keep all of it alive. Where they are drawn at random from
 * more than memory holds, one batch would keep hundreds of chunks, so then they are copied out. */
static sdbs_code read_chunk(sdbs_pool *pool, int64_t number, const int64_t *positions,
                            const int64_t *members, int64_t count, sdbs_row *rows,
                            sdbs_error *error) {
    const tables *self = pool->owner;
    const sdbs_chunk *chunk = &pool->chunks[number];
    bool copied = !pool->holds_all && count < chunk->rows / 8 && !sdbs_pool_expects(pool, number);
    int64_t *places = copied ? reallocarray(NULL, (size_t)count, sizeof *places) : NULL;
    void *value = NULL;
    sdbs_code code =
        copied && !places ? sdbs_fail_memory(error) : sdbs_pool_enter(pool, number, &value, error);
    if (!value) {
        free(places);
        return code;
    }
    const decoded *loaded = value;
    sdbs_table *table = NULL;
    if (places) {
        for (int64_t i = 0; i < count; i++)
            places[i] = positions[members[i]] - chunk->first;
        sdbs_host_enter();
        code = self->calls->pick(self->host, loaded->handle, places, count, &table, error);
        free(places);
    } else {
        table = sdbs_table_retain(loaded->table, 1);
    }
    sdbs_pool_leave(pool, number, count);
    if (code)
        return code;
    sdbs_table_retain(table, count - 1);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = positions[members[i]];
        rows[members[i]] =
            (sdbs_row){table, {.at = copied ? i : position - chunk->first}, (uint64_t)position};
    }
    pool->counts.delivered_bytes += (int64_t)((__int128)chunk->bytes * count / chunk->rows);
    return SDBS_OK;
}

sdbs_code sdbs_tables_read(sdbs_pool *pool, const int64_t *positions, int64_t count,
                           sdbs_block *out, sdbs_error *error) {
    if (sdbs_block_reserve(out, count, error))
        return error->code;
    int64_t *chunks = reallocarray(NULL, (size_t)count, sizeof *chunks), *order = NULL;
    if (chunks) {
        sdbs_pool_locate(pool, positions, count, chunks);
        sdbs_pool_expect_all(pool, chunks, count);
        order = sdbs_group(chunks, count);
    }
    if (!order) {
        free(chunks);
        return sdbs_fail_memory(error);
    }
    sdbs_row *rows = memset(out->rows + out->count, 0, (size_t)count * sizeof *rows);
    int64_t good = count;
    sdbs_code code = SDBS_OK;
    for (int64_t first = 0, end; first < count && !code; first = end) {
        end = sdbs_group_end(chunks, order, first, count);
        code = read_chunk(pool, chunks[order[first]], positions, order + first, end - first, rows,
                          error);
        if (code || (code = sdbs_pool_watch(pool, error)))
            good = order[first];
    }
    out->count += count;
    sdbs_block_truncate(out, out->count - count + good);
    free(order);
    free(chunks);
    return code;
}
