/* Finding and publishing rows. Opening, finishing and closing are in open.c. */
#include "core/cache/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/base/process.h"
#include "core/cache/index.h"

/* A load is started so many rows before it is needed. */
#define AHEAD INT64_C(16)
/* Into the second-level cache, which can wait for more lines at once than the first. */
#define LOAD_SOON(address) __builtin_prefetch((void *)(address), 0, 2)
/* Three loads cover every cache line of a record up to this long. Readers stream longer ones. */
#define LONGEST_REACH 128
#define WARMTH_SAMPLES 128

static bool is_verified(const sdbs_store *store, int64_t slot) {
    uint64_t bits = atomic_load_explicit(&store->verified[slot / 64], memory_order_acquire);
    return bits >> ((uint64_t)slot % 64) & 1U;
}

static void mark_verified(sdbs_store *store, int64_t slot) {
    atomic_fetch_or_explicit(&store->verified[slot / 64], UINT64_C(1) << ((uint64_t)slot % 64),
                             memory_order_release);
}

/* Call it before the row is marked as verified. */
static void note_regularity(sdbs_store *store, int64_t slot, const char *record) {
    int64_t bytes = sdbs_prefix_of(record).bytes, known = store->regular_bytes;
    if (known == 0 && atomic_compare_exchange_strong(&store->regular_bytes, &known, bytes))
        known = bytes;
    bool regular = known == bytes && sdbs_record_is_like_model(record) &&
                   sdbs_record_origin(record) == (uint64_t)slot - 1;
    if (!regular && known != SDBS_IRREGULAR)
        store->regular_bytes = SDBS_IRREGULAR;
}

static sdbs_belonging belonging(const sdbs_store *store, int64_t slot, const sdbs_model *model) {
    return (sdbs_belonging){store->header.identity, slot, slot ? model->checksum : 0};
}

void sdbs_record_write(sdbs_rope *records, const sdbs_draft *draft, uint64_t origin,
                       const sdbs_model *model) {
    sdbs_encoded row = sdbs_draft_outline(draft);
    int64_t start = records->size, prefix_at = records->copied_size;
    row.origin = origin;
    sdbs_rope_extend(records, sizeof(sdbs_prefix));
    sdbs_head_write(records, &row, &model->row);
    sdbs_rope_join(records, &draft->data);
    if (!records->failed)
        memcpy(records->copied + prefix_at, &(sdbs_prefix){0, (uint32_t)(records->size - start)},
               sizeof(sdbs_prefix));
}

bool sdbs_record_read(const char *record, const sdbs_model *model, sdbs_encoded *row) {
    sdbs_span rest = {record, sdbs_prefix_of(record).bytes, sizeof(sdbs_prefix), false};
    sdbs_head_read(&rest, row, model ? &model->row : NULL);
    row->data = (sdbs_span){.bytes = record + rest.read, .size = rest.size - rest.read};
    return !rest.failed;
}

/* Leaves `*record` NULL unless the entry leads to a good one. */
static sdbs_code follow(sdbs_store *store, int64_t slot, uint64_t entry, const sdbs_model *model,
                        const char **record, sdbs_error *error) {
    sdbs_tier *tier = &store->tiers[sdbs_entry_tier(entry)];
    const char *found = sdbs_tier_record(tier, sdbs_entry_offset(entry));
    if (!found) {
        if (sdbs_tier_refresh(tier, error))
            return error->code;
        found = sdbs_tier_record(tier, sdbs_entry_offset(entry));
    }
    sdbs_encoded row;
    if (found &&
        sdbs_prefix_of(found).checksum ==
            sdbs_record_checksum(found, belonging(store, slot, model)) &&
        sdbs_record_read(found, model, &row))
        *record = found;
    return SDBS_OK;
}

/* Frees the slot for a row that is computed again. A stream has no way to do that. */
static sdbs_code note_damage(sdbs_store *store, int64_t slot, uint64_t entry, sdbs_error *error) {
    store->damaged += slot > 0;
    if (store->inspecting)
        return SDBS_OK;
    if (store->header.phase != SDBS_PHASE_INDEXED) {
        char what[32] = "the schema";
        if (slot)
            (void)snprintf(what, sizeof what, "row %" PRId64, slot - 1);
        return sdbs_store_fail_damaged(store, what, error);
    }
    store->news |= SDBS_NEWS_DAMAGED;
    if (!store->read_only)
        atomic_compare_exchange_strong(&store->index[slot], &entry, 0);
    return SDBS_OK;
}

/* Copies the record, and keeps the first model that any thread brings. */
static sdbs_code adopt_model(sdbs_store *store, const char *record, sdbs_error *error) {
    sdbs_prefix prefix = sdbs_prefix_of(record);
    sdbs_model *model = malloc(sizeof *model + prefix.bytes), *none = NULL;
    if (!model)
        return sdbs_fail_memory(error);
    model->checksum = prefix.checksum;
    sdbs_record_read(memcpy(model + 1, record, prefix.bytes), NULL, &model->row);
    if (!atomic_compare_exchange_strong(&store->model, &none, model))
        free(model);
    return SDBS_OK;
}

sdbs_code sdbs_store_model(sdbs_store *store, const sdbs_model **model, sdbs_error *error) {
    uint64_t entry = store->model ? 0 : sdbs_index_entry(store, 0);
    const char *record = NULL;
    if (entry &&
        (follow(store, 0, entry, NULL, &record, error) ||
         (record ? adopt_model(store, record, error) : note_damage(store, 0, entry, error))))
        return error->code;
    *model = store->model;
    return SDBS_OK;
}

static sdbs_code find_slowly(sdbs_store *store, int64_t slot, const char **record,
                             sdbs_error *error) {
    const sdbs_model *model = NULL;
    uint64_t entry = sdbs_index_entry(store, slot);
    if ((!entry && store->header.phase == SDBS_PHASE_INDEXED) || store->own_model)
        return SDBS_OK;
    if (sdbs_store_model(store, &model, error) ||
        (entry && model && follow(store, slot, entry, model, record, error)))
        return error->code;
    if (!*record)
        return note_damage(store, slot, entry, error);
    note_regularity(store, slot, *record);
    mark_verified(store, slot);
    return SDBS_OK;
}

/* Starts loading a row's record, and gives its entry if it is verified, or else 0. */
static inline uint64_t look_ahead(const sdbs_store *store, int64_t slot, uintptr_t reach) {
    /* In this order: a bit may be set for the row that has just replaced a damaged one. */
    if (slot >= store->slots || !sdbs_index_has_page(store, slot))
        return 0;
    bool verified = is_verified(store, slot);
    uint64_t entry = atomic_load_explicit(&store->index[slot], memory_order_acquire);
    if (entry) {
        uintptr_t record = (uintptr_t)store->tiers[sdbs_entry_tier(entry)].bytes +
                           (uintptr_t)sdbs_entry_offset(entry);
        LOAD_SOON(record);
        LOAD_SOON(record + reach / 2);
        LOAD_SOON(record + reach);
    }
    return verified ? entry : 0;
}

/* A shuffled row misses the processor's cache twice, at its entry and at its record. So each turn
 * of the loop starts loading one row's entry and an earlier one's record, and reads a still earlier
 * one. */
sdbs_code sdbs_store_find(sdbs_store *store, const int64_t *positions, int64_t count,
                          const char **records, int64_t *found, sdbs_error *error) {
    uint64_t entries[AHEAD];
    uintptr_t index = (uintptr_t)store->index, reach = store->reach;
    for (int64_t i = -2 * AHEAD; i < count; i++) {
        int64_t near = i + AHEAD, far = near + AHEAD;
        if (far < count)
            LOAD_SOON(index + (uintptr_t)(positions[far] + 1) * sizeof *entries);
        uint64_t *entry = &entries[(uint64_t)i % AHEAD];
        if (i >= 0) {
            records[i] =
                sdbs_tier_record(&store->tiers[sdbs_entry_tier(*entry)], sdbs_entry_offset(*entry));
            if (!records[i] && find_slowly(store, positions[i] + 1, &records[i], error)) {
                *found = i;
                return error->code;
            }
        }
        if (near >= 0 && near < count)
            *entry = look_ahead(store, positions[near] + 1, reach);
    }
    unsigned last = count && records[0] ? sdbs_prefix_of(records[0]).bytes - 1 : 0;
    if (last > store->reach && store->reach < LONGEST_REACH)
        store->reach = (unsigned)sdbs_min(last, LONGEST_REACH);
    *found = count;
    return SDBS_OK;
}

bool sdbs_store_find_regular(sdbs_store *store, const int64_t *positions, int64_t count,
                             const char **records) {
    int64_t bytes = store->regular_bytes, mapped = store->tiers[SDBS_HOME].mapped;
    if (bytes <= 0 || mapped < bytes)
        return false;
    const char *home = store->tiers[SDBS_HOME].bytes;
    atomic_uint_least64_t *index = store->index;
    for (int64_t i = 0; i < count; i++) {
        int64_t slot = positions[i] + 1;
        if (slot >= store->slots || !is_verified(store, slot))
            return false;
        __builtin_prefetch((void *)&index[slot]);
    }
    for (int64_t i = 0; i < count; i++) {
        /* An entry that is empty, damaged or of the other tier gives a vast offset. */
        uint64_t offset =
            atomic_load_explicit(&index[positions[i] + 1], memory_order_acquire) ^ SDBS_ENTRY_MARK;
        if (offset > (uint64_t)(mapped - bytes))
            return false;
        records[i] = home + offset;
    }
    /* One of these rows may have been verified, and found irregular, just now. */
    return store->regular_bytes == bytes;
}

static sdbs_code grow_index(sdbs_store *store, int64_t slot, sdbs_error *error) {
    if (slot < store->slots)
        return SDBS_OK;
    int64_t slots = 2 * slot + 1024;
    void *index = realloc(store->index, (size_t)slots * sizeof *store->index);
    if (!index)
        return sdbs_fail_memory(error);
    store->index = index;
    store->slots = slots;
    return SDBS_OK;
}

static sdbs_code publish(sdbs_store *store, int64_t slot, uint64_t entry, sdbs_error *error) {
    uint64_t empty = 0;
    if (store->building) {
        if (grow_index(store, slot, error))
            return error->code;
        atomic_store_explicit(&store->index[slot], entry, memory_order_relaxed);
        store->header.rows = slot;
        store->header.spilled_rows += slot && sdbs_entry_tier(entry) == SDBS_SPILL;
    } else if (!sdbs_index_reserve(store, slot)) {
        store->news |= SDBS_NEWS_FULL;
    } else if (atomic_compare_exchange_strong(&store->index[slot], &empty, entry) && slot) {
        mark_verified(store, slot);
    }
    return SDBS_OK;
}

/* The slot of the i-th record of a call. The model's position is -1. */
static int64_t slot_of(const int64_t *positions, int64_t first, int64_t i) {
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it cannot count the records. */
    return (positions ? positions[i] : first + i) + 1;
}

sdbs_code sdbs_store_add(sdbs_store *store, char *records, int64_t size, const int64_t *positions,
                         sdbs_error *error) {
    if (store->generation != sdbs_generation())
        return sdbs_fail(error, SDBS_CLOSED, "this cache was opened before a fork");
    int64_t first = store->header.rows, done = 0, count = 0;
    for (int64_t at = 0, i = 0; at < size; at += sdbs_prefix_of(records + at).bytes, i++) {
        uint32_t checksum = sdbs_record_checksum(
            records + at, belonging(store, slot_of(positions, first, i), store->model));
        memcpy(records + at, &checksum, sizeof checksum);
        if (slot_of(positions, first, i))
            note_regularity(store, slot_of(positions, first, i), records + at);
    }
    for (int tier = SDBS_HOME; tier < SDBS_TIERS && done < size && !store->own_model;) {
        int64_t written, offset = 0;
        if (sdbs_tier_append(&store->tiers[tier], records + done, size - done, &written, &offset,
                             error))
            return error->code;
        if (written && tier == SDBS_SPILL)
            store->news |= SDBS_NEWS_SPILLED;
        for (int64_t at = 0; at < written; at += sdbs_prefix_of(records + done + at).bytes) {
            if (publish(store, slot_of(positions, first, count++), sdbs_entry(tier, offset + at),
                        error))
                return error->code;
        }
        done += written;
        tier += written == 0;
    }
    if (done < size && store->building)
        return sdbs_store_fail_full(store, error);
    if (done < size)
        store->news |=
            store->tiers[SDBS_HOME].folder.read_only ? SDBS_NEWS_READ_ONLY : SDBS_NEWS_FULL;
    return SDBS_OK;
}

sdbs_code sdbs_store_offer_model(sdbs_store *store, const sdbs_encoded *row,
                                 const sdbs_model **model, sdbs_error *error) {
    sdbs_rope record = {0};
    sdbs_rope_extend(&record, sizeof(sdbs_prefix));
    sdbs_head_write(&record, row, NULL);
    sdbs_rope_add(&record, row->data.bytes, row->data.size);
    sdbs_code code = record.failed ? sdbs_fail_memory(error) : SDBS_OK;
    if (!code) {
        memcpy(record.copied, &(sdbs_prefix){0, (uint32_t)record.size}, sizeof(sdbs_prefix));
        code = sdbs_store_add(store, record.copied, record.size, &(int64_t){-1}, error);
    }
    if (!code && !store->building)
        code = sdbs_store_model(store, model, error);
    if (!code && !store->model) {
        store->own_model = !store->building;
        code = adopt_model(store, record.copied, error);
    }
    *model = store->model;
    sdbs_rope_free(&record);
    return code;
}

unsigned sdbs_store_take_news(sdbs_store *store) {
    unsigned news = store->news;
    return news == store->told ? 0 : news & ~atomic_fetch_or(&store->told, news);
}

bool sdbs_store_is_warm(const sdbs_store *store) {
    int64_t rows = store->header.rows, absent = 0;
    if (store->header.phase == SDBS_PHASE_BUILT)
        return true;
    for (uint64_t i = 0; rows && i < WARMTH_SAMPLES; i++)
        absent += !sdbs_index_entry(store, 1 + (int64_t)sdbs_below(sdbs_mix(i), (uint64_t)rows));
    return absent <= WARMTH_SAMPLES / 32;
}

sdbs_store_counts sdbs_store_count(sdbs_store *store) {
    sdbs_store_counts counts = {.full = store->header.phase == SDBS_PHASE_NO_ROOM ||
                                        (store->news & (unsigned)SDBS_NEWS_FULL)};
    if (store->header.phase == SDBS_PHASE_BUILDING) {
        counts.rows[SDBS_SPILL] = store->header.spilled_rows;
        counts.rows[SDBS_HOME] = store->header.rows - counts.rows[SDBS_SPILL];
    } else {
        sdbs_index_count(store, counts.rows);
    }
    for (int tier = SDBS_HOME; tier < SDBS_TIERS; tier++)
        counts.bytes += sdbs_tier_size(&store->tiers[tier]);
    return counts;
}
