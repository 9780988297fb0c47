#include "core/ops/cache.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/cache/pages.h"
#include "core/run/eval.h"

/* Rows that are looked up together, and so the most computed rows held before they are stored. */
#define CHUNK 256

typedef struct cached {
    sdbs_cache *cache;
    void *filling;
    int64_t length; /* of a stream that was built, or if there is no input */
    bool warm;      /* it is expected to have nearly every row */
} cached;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(CACHE, cached, cache),
    SDBS_PARAMETER(OBJECT, cached, filling),
    SDBS_PARAMETER(INTEGER, cached, length),
    SDBS_PARAMETER(FLAG, cached, warm),
    {0},
};

static const cached *own_of(const sdbs_stage *stage) {
    return stage->own;
}

/* A stream's cache is built before the plan runs, so it never misses. */
static bool only_hits(const sdbs_stage *stage) {
    return own_of(stage)->warm || !stage->input_count || !stage->inputs[0]->indexed;
}

static sdbs_traits traits(const sdbs_stage *stage) {
    return (sdbs_traits){SDBS_NOT_RANDOM, SDBS_KEEPS_ORIGINS,
                         only_hits(stage) ? SDBS_MOVES_ROWS : SDBS_HOST_WORK, .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    (void)error;
    if (!stage->input_count) {
        sdbs_measure_as_source(stage, own_of(stage)->length);
        return SDBS_OK;
    }
    const sdbs_stage *input = stage->inputs[0];
    if (only_hits(stage))
        sdbs_measure_as_source(stage, input->indexed ? input->length : own_of(stage)->length);
    stage->endless = input->indexed && input->endless;
    if (only_hits(stage) && own_of(stage)->cache) {
        sdbs_store_use_huge_pages(own_of(stage)->cache->store);
        sdbs_host_enter();
    }
    /* What was unsized in a stream is of no concern once the stream is built. */
    if (!input->indexed)
        stage->unsized = !own_of(stage)->cache;
    return SDBS_OK;
}

/* Evaluates the input and encodes its rows, as far as both succeed. */
static sdbs_code compute(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                         const int64_t *positions, int64_t count, sdbs_records *out) {
    int64_t copy[CHUNK];
    memcpy(copy, positions, (size_t)count * sizeof *copy);
    sdbs_block rows = {0};
    /* Behind a cache that is not warm, the stages after it have spread the work already. */
    sdbs_code code = (own_of(stage)->warm && count > 1 ? sdbs_eval_spread : sdbs_eval)(
        context, stage->inputs[0], epoch_key, copy, count, &rows);
    sdbs_error earlier = {0};
    sdbs_host_enter();
    int64_t start = sdbs_now();
    if (own_of(stage)->cache->functions->encode(stage, own_of(stage)->cache, own_of(stage)->filling,
                                                rows.rows, positions, rows.count, out, &earlier))
        code = sdbs_error_move(context->error, &earlier);
    sdbs_block_free(&rows);
    sdbs_context_charge(context, stage, 0, start);
    return code;
}

/* Computes a row again, to catch a function that does not repeat itself. */
static sdbs_code probe(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                       int64_t position, const char *record) {
    bool may_repeat;
    sdbs_code code = own_of(stage)->cache->functions->may_repeat(own_of(stage)->filling,
                                                                 &may_repeat, context->error);
    if (code || !may_repeat)
        return code;
    sdbs_records again = {0};
    code = compute(context, stage, epoch_key, &position, 1, &again);
    size_t skipped = sizeof(sdbs_prefix);
    if (!code && !again.stale &&
        (again.size != sdbs_prefix_of(record).bytes ||
         memcmp(again.bytes + skipped, record + skipped, (size_t)again.size - skipped) != 0))
        own_of(stage)->cache->store->news |= SDBS_NEWS_RANDOM;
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
        if (winners[*filled]
                ? sdbs_stored_rows_place(&cache->rows, &winners[*filled], 1, rows, &found, error)
                : cache->rows.functions->decode(&cache->rows, own, &rows->handle, error))
            return error->code;
    }
    return SDBS_OK;
}

/* Fills the holes in `rows`, which stand at `positions`. On failure some are left. */
static sdbs_code fill(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      const int64_t *positions, int64_t count, sdbs_row *rows) {
    sdbs_cache *cache = own_of(stage)->cache;
    if (!stage->input_count)
        return sdbs_fail(context->error, SDBS_CORRUPT,
                         "row %" PRId64 " of the cache in %s is damaged: copy the cache again, or "
                         "run a pass over the dataset that made it",
                         positions[0], cache->store->tiers[SDBS_HOME].folder.path);
    sdbs_records computed = {0};
    sdbs_host_enter();
    if (cache->functions->begin(own_of(stage)->filling, context->error))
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
    sdbs_cache *cache = own_of(stage)->cache;
    sdbs_row *rows = out->rows + out->count;
    const char *records[CHUNK];
    int64_t misses = 0, start = sdbs_now(), first = out->count;
    sdbs_code code = SDBS_OK;
    if (!sdbs_stored_rows_place_regular(&cache->rows, positions, count, records, rows)) {
        code = sdbs_store_find(cache->store, positions, count, records, &count, context->error);
        if (sdbs_stored_rows_place(&cache->rows, records, count, rows, &misses, context->error))
            return context->error->code;
    }
    out->count += count;
    atomic_fetch_add_explicit(&cache->hits, count - misses, memory_order_relaxed);
    sdbs_context_charge(context, stage, count, start);
    if (misses && !code) {
        int64_t missed[CHUNK], *next = missed;
        for (int64_t i = 0; i < count; i++) {
            if (!records[i])
                *next++ = positions[i];
        }
        if (next > missed)
            code = fill(context, stage, epoch_key, missed, next - missed, rows);
    }
    for (int64_t i = 0; code && first + i < out->count; i++) {
        if (sdbs_row_is_hole(&rows[i]))
            sdbs_block_truncate(out, first + i);
    }
    return code;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    sdbs_cache *cache = own_of(stage)->cache;
    if (!cache)
        return sdbs_fail(context->error, SDBS_INVALID, "%s was not bound to run", stage->name);
    int64_t first = out->count;
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    for (int64_t done = 0; done < count && !code; done += CHUNK)
        code = eval_chunk(context, stage, epoch_key, positions + done,
                          sdbs_min(CHUNK, count - done), out);
    unsigned news = code || !stage->input_count ? 0 : sdbs_store_take_news(cache->store);
    if (!news)
        return code;
    sdbs_host_enter();
    if ((code = cache->functions->tell(own_of(stage)->filling, news, context->error)))
        sdbs_block_truncate(out, first);
    return code;
}

const sdbs_op sdbs_cache_op = {
    .name = "cache",
    .arity = SDBS_AT_MOST_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(cached),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};

sdbs_code sdbs_caches_settle(const sdbs_plan *plan, sdbs_error *error) {
    sdbs_code code = SDBS_OK;
    for (int i = 0; i < plan->count && !code; i++) {
        const cached *own = plan->stages[i].op == &sdbs_cache_op ? plan->stages[i].own : NULL;
        if (own && own->cache && own->filling)
            code = own->cache->functions->settle(own->filling, error);
    }
    return code;
}
