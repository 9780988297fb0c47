#include "core/sequences/buckets.h"

#include "core/base/sorted.h"
#include "core/plan/permute.h"

typedef struct sdbs_bucket {
    int64_t first_batch, batches;
    int64_t start, rows; /* in `sorted` */
    int64_t number;
} entry;

sdbs_code sdbs_bucket_of(const sdbs_budget *budget, int64_t length, int64_t position,
                         int64_t *bucket, sdbs_error *error) {
    *bucket = sdbs_max(sdbs_divide_up(length, budget->multiple), 1);
    if (*bucket > budget->max_tokens / budget->multiple)
        return sdbs_fail(error, SDBS_INVALID,
                         "row %lld has length %lld, which padded to a multiple of %lld is over "
                         "max_tokens=%lld: raise max_tokens, or cut or leave out the long rows",
                         (long long)position, (long long)length, (long long)budget->multiple,
                         (long long)budget->max_tokens);
    if (*bucket > SDBS_MAX_BUCKETS)
        return sdbs_fail(error, SDBS_INVALID,
                         "row %lld has length %lld, which is past the limit of %d times "
                         "multiple=%lld: raise multiple",
                         (long long)position, (long long)length, SDBS_MAX_BUCKETS,
                         (long long)budget->multiple);
    return SDBS_OK;
}

sdbs_code sdbs_buckets_plan(sdbs_words *lengths, const sdbs_budget *budget, sdbs_error *error) {
    sdbs_buckets buckets = {.size.rows = lengths->count};
    int64_t *numbers = lengths->data, widest = 0;
    for (int64_t i = 0; i < lengths->count; i++) {
        if (sdbs_bucket_of(budget, numbers[i], i, &numbers[i], error))
            return error->code;
        widest = sdbs_max(widest, numbers[i]);
    }
    int64_t *next = calloc((size_t)widest + 1, sizeof *next); /* counts, then places in `sorted` */
    sdbs_words plan = {0};
    bool ok = next && sdbs_words_add(&plan, lengths->count);
    for (int64_t i = 0; ok && i < lengths->count; i++)
        next[numbers[i]]++;
    for (int64_t number = 1, start = 0; ok && number <= widest; number++) {
        int64_t rows = next[number];
        if (!rows)
            continue;
        int64_t batches = sdbs_divide_up(rows, sdbs_bucket_rows(budget, number));
        entry added = {buckets.size.batches, batches, start, rows, number};
        ok = sdbs_words_append(&plan, &added, sizeof added);
        buckets.size.buckets++;
        buckets.size.batches += batches;
        next[number] = start;
        start += rows;
    }
    for (int64_t i = 0; ok && i < lengths->count; i++)
        plan.data[next[numbers[i]]++] = i;
    ok = ok && sdbs_words_append(&plan, &buckets.size, sizeof buckets.size);
    free(next);
    sdbs_words_free(lengths);
    *lengths = plan;
    return ok ? SDBS_OK : sdbs_fail_memory(error);
}

sdbs_code sdbs_buckets_open(sdbs_buckets *buckets, const int64_t *words, int64_t count,
                            sdbs_error *error) {
    if (!sdbs_words_ending(words, count, &buckets->size, sizeof buckets->size) ||
        buckets->size.rows > count || buckets->size.buckets > count ||
        buckets->size.rows + buckets->size.buckets * 5 + 3 != count)
        return sdbs_fail_plan(error);
    buckets->sorted = words;
    buckets->buckets = (const entry *)(words + buckets->size.rows);
    int64_t batches = 0, rows = 0;
    for (int64_t i = 0; i < buckets->size.buckets; i++) {
        const entry *each = &buckets->buckets[i];
        if (each->first_batch != batches || each->start != rows || each->batches < 1 ||
            each->rows < each->batches || each->rows > count)
            return sdbs_fail_plan(error);
        batches += each->batches;
        rows += each->rows;
    }
    return batches == buckets->size.batches && rows == buckets->size.rows ? SDBS_OK
                                                                          : sdbs_fail_plan(error);
}

sdbs_code sdbs_buckets_batch(const sdbs_buckets *buckets, uint64_t key, int64_t position,
                             sdbs_words *rows, int64_t *bucket, sdbs_error *error) {
    sdbs_permute(key, buckets->size.batches, &position, 1);
    int64_t index = sdbs_rank(buckets->buckets, buckets->size.buckets, sizeof(entry), position + 1);
    const entry *own = &buckets->buckets[index - 1];
    int64_t batch = position - own->first_batch;
    int64_t least = own->rows / own->batches, larger = own->rows % own->batches;
    int64_t first = batch * least + sdbs_min(batch, larger);
    rows->count = 0;
    if (!sdbs_words_add(rows, least + (batch < larger)))
        return sdbs_fail_memory(error);
    for (int64_t i = 0; i < rows->count; i++)
        rows->data[i] = first + i;
    sdbs_permute(sdbs_hash(key, (uint64_t)own->number), own->rows, rows->data, rows->count);
    for (int64_t i = 0; i < rows->count; i++) {
        rows->data[i] = buckets->sorted[own->start + rows->data[i]];
        if (rows->data[i] < 0 || rows->data[i] >= buckets->size.rows)
            return sdbs_fail_plan(error);
    }
    *bucket = own->number;
    return SDBS_OK;
}
