#include "core/service/rendezvous.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/service/containers.h"

/* Those who wait under one key: never none, and all on the same side. */
typedef struct queue {
    struct queue *next;
    sdbs_party *first, *last;
    uint64_t hash;
    size_t key_bytes;
    char key[];
} queue;

typedef struct step_table {
    char *reason; /* set once it is aborted */
    queue **buckets;
    size_t bucket_count;
    size_t queue_count;
} step_table;

struct sdbs_rendezvous {
    pthread_mutex_t lock; /* innermost: nothing is taken under it */
    sdbs_registry steps;
    sdbs_registry cleaned; /* by a range's last step; the item is its length */
    int64_t values;
};

sdbs_rendezvous *sdbs_rendezvous_create(void) {
    sdbs_rendezvous *table = calloc(1, sizeof *table);
    if (table)
        pthread_mutex_init(&table->lock, NULL);
    return table;
}

static bool is_cleaned(const sdbs_rendezvous *table, int64_t step) {
    int64_t at = sdbs_registry_rank(&table->cleaned, step);
    if (at == table->cleaned.count)
        return false;
    const struct sdbs_registry_entry *range = &table->cleaned.entries[at];
    return (uint64_t)range->id - (uint64_t)step < (uintptr_t)range->item;
}

static bool mark_cleaned(sdbs_rendezvous *table, int64_t step) {
    sdbs_registry *cleaned = &table->cleaned;
    if (is_cleaned(table, step))
        return true;
    uintptr_t before = step > INT64_MIN ? (uintptr_t)sdbs_registry_find(cleaned, step - 1) : 0;
    if (step < INT64_MAX && is_cleaned(table, step + 1)) {
        struct sdbs_registry_entry *after = &cleaned->entries[sdbs_registry_rank(cleaned, step)];
        after->item = (void *)((uintptr_t)after->item + before + 1);
    } else if (!sdbs_registry_add(cleaned, step, (void *)(before + 1))) {
        return false;
    }
    if (before)
        sdbs_registry_remove(cleaned, step - 1);
    return true;
}

static step_table *open_step(sdbs_rendezvous *table, int64_t id) {
    step_table *step = sdbs_registry_find(&table->steps, id);
    if (step)
        return step;
    step = calloc(1, sizeof *step);
    if (step && !sdbs_registry_add(&table->steps, id, step)) {
        free(step);
        return NULL;
    }
    return step;
}

static uint64_t hash_key(const sdbs_meeting *meeting) {
    uint64_t hash = 0;
    for (size_t at = 0; at < meeting->key_bytes; at += 8) {
        uint64_t word = 0;
        memcpy(&word, meeting->key + at, (size_t)sdbs_min(8, (int64_t)(meeting->key_bytes - at)));
        hash = sdbs_hash(hash, word);
    }
    return hash;
}

static bool make_room(step_table *step) {
    if (step->queue_count < step->bucket_count)
        return true;
    size_t count = step->bucket_count ? 2 * step->bucket_count : 16;
    queue **buckets = calloc(count, sizeof(queue *));
    if (!buckets)
        return false;
    for (size_t i = 0; i < step->bucket_count; i++) {
        for (queue *each; (each = step->buckets[i]);) {
            step->buckets[i] = each->next;
            each->next = buckets[each->hash % count];
            buckets[each->hash % count] = each;
        }
    }
    free(step->buckets);
    step->buckets = buckets;
    step->bucket_count = count;
    return true;
}

/* Where the key's queue is, or would go. */
static queue **locate(step_table *step, const sdbs_meeting *meeting) {
    queue **place = &step->buckets[hash_key(meeting) % step->bucket_count];
    while (*place && ((*place)->key_bytes != meeting->key_bytes ||
                      memcmp((*place)->key, meeting->key, meeting->key_bytes) != 0))
        place = &(*place)->next;
    return place;
}

/* Removes the party after `previous`, or the first. Returns its handle. */
static void *dequeue(sdbs_rendezvous *table, step_table *step, queue **place,
                     sdbs_party *previous) {
    queue *line = *place;
    sdbs_party **link = previous ? &previous->next : &line->first, *party = *link;
    void *handle = party->handle;
    *link = party->next;
    if (line->last == party)
        line->last = previous;
    table->values -= !party->receiver;
    free(party);
    if (!line->first) {
        *place = line->next;
        step->queue_count--;
        free(line);
    }
    return handle;
}

static bool enqueue(sdbs_rendezvous *table, step_table *step, queue **place,
                    const sdbs_meeting *meeting) {
    sdbs_party *party = malloc(sizeof *party);
    if (!party)
        return false;
    *party = (sdbs_party){NULL, meeting->handle, meeting->step, meeting->receiver};
    if (*place) {
        (*place)->last = (*place)->last->next = party;
    } else if ((*place = malloc(sizeof(queue) + meeting->key_bytes))) {
        **place = (queue){NULL, party, party, hash_key(meeting), meeting->key_bytes};
        memcpy((*place)->key, meeting->key, meeting->key_bytes);
        step->queue_count++;
    } else {
        free(party);
        return false;
    }
    table->values += !meeting->receiver;
    return true;
}

static sdbs_code meet(sdbs_rendezvous *table, const sdbs_meeting *meeting, void **other,
                      sdbs_error *error) {
    if (is_cleaned(table, meeting->step))
        return sdbs_fail(error, SDBS_ABORTED, "step %" PRId64 " was cleaned up", meeting->step);
    step_table *step = open_step(table, meeting->step);
    if (step && step->reason)
        return sdbs_fail(error, SDBS_ABORTED, "%s", step->reason);
    if (!step || !make_room(step))
        return sdbs_fail_memory(error);
    queue **place = locate(step, meeting);
    if (*place && (*place)->first->receiver != meeting->receiver)
        *other = dequeue(table, step, place, NULL);
    else if (!enqueue(table, step, place, meeting))
        return sdbs_fail_memory(error);
    return SDBS_OK;
}

sdbs_code sdbs_rendezvous_meet(sdbs_rendezvous *table, const sdbs_meeting *meeting, void **other,
                               sdbs_error *error) {
    *other = NULL;
    sdbs_lock(&table->lock);
    sdbs_code code = meet(table, meeting, other, error);
    sdbs_unlock(&table->lock);
    return code;
}

bool sdbs_rendezvous_withdraw(sdbs_rendezvous *table, const sdbs_meeting *meeting) {
    sdbs_lock(&table->lock);
    step_table *step = sdbs_registry_find(&table->steps, meeting->step);
    queue **place = step && step->queue_count ? locate(step, meeting) : NULL;
    sdbs_party *previous = NULL, *party = place && *place ? (*place)->first : NULL;
    for (; party && party->handle != meeting->handle; party = party->next)
        previous = party;
    bool found = party != NULL;
    if (found)
        dequeue(table, step, place, previous);
    sdbs_unlock(&table->lock);
    return found;
}

static void evict(sdbs_rendezvous *table, step_table *step, sdbs_party **evicted) {
    for (size_t i = 0; i < step->bucket_count; i++) {
        for (queue *line; (line = step->buckets[i]);) {
            for (sdbs_party *party = line->first; party; party = party->next)
                table->values -= !party->receiver;
            line->last->next = *evicted;
            *evicted = line->first;
            step->buckets[i] = line->next;
            free(line);
        }
    }
    free(step->buckets);
    *step = (step_table){.reason = step->reason};
}

sdbs_code sdbs_rendezvous_abort(sdbs_rendezvous *table, int64_t id, const char *reason,
                                sdbs_party **evicted, sdbs_error *error) {
    *evicted = NULL;
    bool done = true;
    sdbs_lock(&table->lock);
    if (!is_cleaned(table, id)) {
        step_table *step = open_step(table, id);
        if (step && !step->reason)
            step->reason = strdup(reason);
        done = step && step->reason;
        if (done)
            evict(table, step, evicted);
    }
    sdbs_unlock(&table->lock);
    return done ? SDBS_OK : sdbs_fail_memory(error);
}

static void remove_step(sdbs_rendezvous *table, int64_t id, sdbs_party **evicted) {
    step_table *step = sdbs_registry_find(&table->steps, id);
    if (!step)
        return;
    evict(table, step, evicted);
    sdbs_registry_remove(&table->steps, id);
    free(step->reason);
    free(step);
}

sdbs_code sdbs_rendezvous_cleanup(sdbs_rendezvous *table, int64_t id, sdbs_party **evicted,
                                  sdbs_error *error) {
    *evicted = NULL;
    sdbs_lock(&table->lock);
    bool done = mark_cleaned(table, id);
    if (done)
        remove_step(table, id, evicted);
    sdbs_unlock(&table->lock);
    return done ? SDBS_OK : sdbs_fail_memory(error);
}

sdbs_code sdbs_rendezvous_cleanup_all(sdbs_rendezvous *table, sdbs_party **evicted,
                                      sdbs_error *error) {
    *evicted = NULL;
    bool done = true;
    sdbs_lock(&table->lock);
    while (done && table->steps.count) {
        int64_t id = table->steps.entries[table->steps.count - 1].id;
        if ((done = mark_cleaned(table, id)))
            remove_step(table, id, evicted);
    }
    sdbs_unlock(&table->lock);
    return done ? SDBS_OK : sdbs_fail_memory(error);
}

int64_t sdbs_rendezvous_values(sdbs_rendezvous *table) {
    sdbs_lock(&table->lock);
    int64_t values = table->values;
    sdbs_unlock(&table->lock);
    return values;
}

sdbs_party *sdbs_rendezvous_free(sdbs_rendezvous *table) {
    sdbs_party *evicted = NULL;
    while (table->steps.count)
        remove_step(table, table->steps.entries[table->steps.count - 1].id, &evicted);
    free(table->steps.entries);
    free(table->cleaned.entries);
    pthread_mutex_destroy(&table->lock);
    free(table);
    return evicted;
}
