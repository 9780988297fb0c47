#include "core/ops/cached.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/run/eval.h"
#include "core/run/ring.h"

/* Rows that are looked up together, and so the most computed rows held before they are stored. */
#define CHUNK 256

/* Makes `rows` the places of `records`, with a hole for each NULL, and counts those. */
static sdbs_code place(sdbs_cache *cache, const char *const *records, int64_t count, sdbs_row *rows,
                       int64_t *holes, sdbs_error *error) {
    for (int64_t i = 0; i < count && !cache->examined; i++) {
        if (!records[i] || !sdbs_record_is_like_model(records[i]))
            continue;
        sdbs_host_enter();
        if (cache->functions->examine(cache, records[i], error))
            return error->code;
    }
    bool examined = cache->examined;
    sdbs_table *tables[] = {cache->encoded, examined ? cache->fixed : NULL};
    uint32_t fixed_bytes = examined ? cache->fixed_bytes : 0;
    int64_t missing = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *record = records[i];
        if (!record) {
            rows[i] = (sdbs_row){0};
            missing++;
            continue;
        }
        bool fixed =
            sdbs_prefix_of(record).bytes == fixed_bytes && sdbs_record_is_like_model(record);
        rows[i] = (sdbs_row){
            tables[fixed], {.at = sdbs_cache_place(cache, record)}, sdbs_record_origin(record)};
    }
    *holes = missing;
    return SDBS_OK;
}

/* Evaluates the input and encodes its rows, as far as both succeed. */
static sdbs_code compute(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                         const int64_t *positions, int64_t count, sdbs_records *out) {
    int64_t copy[CHUNK];
    memcpy(copy, positions, (size_t)count * sizeof *copy);
    sdbs_block rows = {0};
    /* Behind a cache that is not warm, the stages after it have spread the work already. */
    sdbs_code code = (stage->warm && count > 1 ? sdbs_eval_spread : sdbs_eval)(
        context, stage->inputs[0], epoch_key, copy, count, &rows);
    sdbs_error earlier = {0};
    sdbs_host_enter();
    int64_t start = sdbs_now();
    if (stage->cache->functions->encode(stage, rows.rows, positions, rows.count, out, &earlier))
        code = sdbs_error_move(context->error, &earlier);
    sdbs_block_free(&rows);
    sdbs_context_charge(context, stage, 0, start);
    return code;
}

/* Computes a row again, to catch a function that does not repeat itself. */
static sdbs_code probe(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                       int64_t position, const char *record) {
    sdbs_records again = {0};
    sdbs_code code = compute(context, stage, epoch_key, &position, 1, &again);
    size_t skipped = sizeof(sdbs_prefix);
    if (!code && !again.stale &&
        (again.size != sdbs_prefix_of(record).bytes ||
         memcmp(again.bytes + skipped, record + skipped, (size_t)again.size - skipped) != 0))
        stage->cache->store->news |= SDBS_NEWS_RANDOM;
    free(again.bytes);
    return code;
}

/* Fills the holes in `rows` from `computed`, and counts them in `*filled`. Each gets the record
 * that won its place in the store, or where there is none, its own, decoded as a hit would be. */
static sdbs_code publish(sdbs_cache *cache, const sdbs_records *computed, const int64_t *positions,
                         sdbs_row *rows, int64_t *filled, sdbs_error *error) {
    const char *winners[CHUNK] = {0};
    int64_t found;
    if (computed->count && !computed->stale) {
        sdbs_host_leave();
        if (sdbs_store_add(cache->store, computed->bytes, computed->size, positions, error) ||
            sdbs_store_find(cache->store, positions, computed->count, winners, &found, error))
            return error->code;
    }
    const char *own = computed->bytes;
    for (; *filled < computed->count; ++*filled, own += sdbs_prefix_of(own).bytes) {
        while (!sdbs_row_is_hole(rows))
            rows++;
        if (!winners[*filled])
            sdbs_host_enter();
        rows->origin = sdbs_record_origin(own);
        if (winners[*filled] ? place(cache, &winners[*filled], 1, rows, &found, error)
                             : cache->functions->decode(cache, own, &rows->handle, error))
            return error->code;
    }
    return SDBS_OK;
}

/* Fills the holes in `rows`, which stand at `positions`. On failure some are left. */
static sdbs_code fill(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      const int64_t *positions, int64_t count, sdbs_row *rows) {
    sdbs_cache *cache = stage->cache;
    sdbs_records computed = {0};
    sdbs_host_enter();
    if (cache->functions->begin(stage, context->error))
        return context->error->code;
    sdbs_code code = compute(context, stage, epoch_key, positions, count, &computed);
    if (!code && !atomic_exchange(&cache->probed, true)) {
        code = probe(context, stage, epoch_key, positions[0], computed.bytes);
        computed.count = code ? 0 : computed.count;
    }
    sdbs_error earlier = {0};
    int64_t filled = 0, start = sdbs_now();
    if (publish(cache, &computed, positions, rows, &filled, &earlier))
        code = sdbs_error_move(context->error, &earlier);
    sdbs_context_charge(context, stage, 0, start);
    cache->misses += filled;
    free(computed.bytes);
    return code;
}

static sdbs_code eval_chunk(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                            const int64_t *positions, int64_t count, sdbs_block *out) {
    sdbs_cache *cache = stage->cache;
    sdbs_row *rows = out->rows + out->count;
    const char *records[CHUNK];
    int64_t misses = 0, start = sdbs_now(), first = out->count;
    sdbs_code code =
        sdbs_store_find(cache->store, positions, count, records, &count, context->error);
    if (place(cache, records, count, rows, &misses, context->error))
        return context->error->code;
    out->count += count;
    atomic_fetch_add_explicit(&cache->hits, count - misses, memory_order_relaxed);
    sdbs_context_charge(context, stage, count, start);
    if (misses && !code) {
        int64_t missed[CHUNK], *next = missed;
        for (int64_t i = 0; i < count; i++) {
            if (!records[i])
                *next++ = positions[i];
        }
        code = fill(context, stage, epoch_key, missed, next - missed, rows);
    }
    for (int64_t i = 0; code && first + i < out->count; i++) {
        if (sdbs_row_is_hole(&rows[i]))
            sdbs_block_truncate(out, first + i);
    }
    return code;
}

sdbs_code sdbs_eval_cache(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                          const int64_t *positions, int64_t count, sdbs_block *out) {
    sdbs_cache *cache = stage->cache;
    if (!cache)
        return sdbs_fail(context->error, SDBS_INVALID, "%s was not bound to run", stage->name);
    int64_t first = out->count;
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    for (int64_t done = 0; done < count && !code; done += CHUNK)
        code = eval_chunk(context, stage, epoch_key, positions + done,
                          sdbs_min(CHUNK, count - done), out);
    unsigned news = code ? 0 : sdbs_store_take_news(cache->store);
    if (!news)
        return code;
    sdbs_host_enter();
    if ((code = cache->functions->tell(stage, news, context->error)))
        sdbs_block_truncate(out, first);
    return code;
}
