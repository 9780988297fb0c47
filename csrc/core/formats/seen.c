#include "core/formats/seen.h"

#include <stdlib.h>

#include "core/base/numbers.h"

#define MOST_NAMES ((size_t)1 << 20)

static uint64_t hash_of(sdbs_bytes name) {
    uint64_t hash = name.size;
    while (name.size) {
        uint64_t word = 0;
        sdbs_bytes part = sdbs_bytes_take(&name, name.size < sizeof word ? name.size : sizeof word);
        memcpy(&word, part.data, part.size);
        hash = sdbs_hash(hash, word);
    }
    return hash | 1U;
}

static uint64_t *slot_of(const sdbs_seen *seen, uint64_t hash) {
    size_t slot = sdbs_below(hash, seen->size);
    while (seen->slots[slot] && seen->slots[slot] != hash)
        slot = (slot + 1) % seen->size;
    return &seen->slots[slot];
}

static bool grow(sdbs_seen *seen) {
    sdbs_seen larger = {.size = seen->size ? 2 * seen->size : 256, .count = seen->count};
    if (!(larger.slots = calloc(larger.size, sizeof *larger.slots)))
        return false;
    for (size_t i = 0; i < seen->size; i++) {
        if (seen->slots[i])
            *slot_of(&larger, seen->slots[i]) = seen->slots[i];
    }
    free(seen->slots);
    *seen = larger;
    return true;
}

bool sdbs_seen_add(sdbs_seen *seen, sdbs_bytes name, bool *again) {
    bool has_room = seen->count < MOST_NAMES;
    if (has_room && 2 * seen->count >= seen->size && !grow(seen))
        return false;
    uint64_t hash = hash_of(name), *slot = slot_of(seen, hash);
    *again = *slot;
    if (has_room && !*again) {
        *slot = hash;
        seen->count++;
    }
    return true;
}

void sdbs_seen_free(sdbs_seen *seen) {
    free(seen->slots);
}
