#include "core/sequences/turns.h"

#include <stdlib.h>

#include "core/base/numbers.h"

static void weigh_forks(sdbs_turns *turns, const int64_t *weights, int low, int high) {
    if (high - low < 2)
        return;
    int middle = (low + high) / 2;
    unsigned __int128 left = 0, all = 0;
    for (int i = low; i < high; i++) {
        all += (uint64_t)weights[turns->inputs[i]];
        if (i < middle)
            left = all;
    }
    turns->shares[middle] = (uint64_t)((left << 64) / all); // NOLINT(*DivideZero): all are positive
    weigh_forks(turns, weights, low, middle);
    weigh_forks(turns, weights, middle, high);
}

sdbs_code sdbs_turns_init(sdbs_turns *turns, const int64_t *weights, int count, uint64_t seed,
                          sdbs_error *error) {
    *turns = (sdbs_turns){.key = sdbs_mix(seed),
                          .inputs = calloc((size_t)count + 1, sizeof *turns->inputs),
                          .shares = calloc((size_t)count + 1, sizeof *turns->shares)};
    if (!turns->inputs || !turns->shares)
        return sdbs_fail_memory(error);
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        if (weights[i] < 0 || __builtin_add_overflow(total, weights[i], &total))
            return sdbs_fail(error, SDBS_INVALID, "weight %d of a mix is out of range", i);
        if (weights[i])
            turns->inputs[turns->count++] = i;
    }
    if (!total)
        return sdbs_fail(error, SDBS_INVALID, "a mix needs a weight that is not 0");
    weigh_forks(turns, weights, 0, turns->count);
    return SDBS_OK;
}

void sdbs_turns_free(sdbs_turns *turns) {
    free(turns->inputs);
    free(turns->shares);
    *turns = (sdbs_turns){0};
}

static inline int64_t go_left(uint64_t share, int64_t positions) {
    return (int64_t)(((unsigned __int128)share * (uint64_t)positions + (UINT64_C(1) << 63)) >> 64);
}

/* A block's turns before they are shuffled: each input's lie together. */
typedef struct tally {
    int filled;
    int present;                     /* inputs that have a turn here */
    uint8_t slots[SDBS_TURNS_BLOCK]; /* for each turn, which of those has it */
    int inputs[SDBS_TURNS_BLOCK];
    int64_t next[SDBS_TURNS_BLOCK];
} tally;

/* Positions `from` to `to` of those that reach inputs `low` to `high`. */
static void count_turns(const sdbs_turns *turns, int low, int high, int64_t from, int64_t to,
                        tally *found) {
    while (from < to && high - low > 1) {
        int middle = (low + high) / 2;
        int64_t left_from = go_left(turns->shares[middle], from);
        int64_t left_to = go_left(turns->shares[middle], to);
        count_turns(turns, low, middle, left_from, left_to, found);
        low = middle;
        from -= left_from;
        to -= left_to;
    }
    if (from == to)
        return;
    found->inputs[found->present] = turns->inputs[low];
    found->next[found->present] = from;
    for (; from < to; from++)
        found->slots[found->filled++] = (uint8_t)found->present;
    found->present++;
}

void sdbs_turns_fill(const sdbs_turns *turns, int64_t number, sdbs_turn_block *block) {
    tally found = {0};
    int64_t first = number * SDBS_TURNS_BLOCK;
    count_turns(turns, 0, turns->count, first, first + SDBS_TURNS_BLOCK, &found);
    uint64_t key = sdbs_hash(turns->key, (uint64_t)number);
    for (int i = 1; i < SDBS_TURNS_BLOCK; i++) {
        uint64_t other = sdbs_below(sdbs_hash(key, (uint64_t)i), (uint64_t)i + 1);
        uint8_t slot = found.slots[i];
        found.slots[i] = found.slots[other];
        found.slots[other] = slot;
    }
    block->number = number;
    for (int i = 0; i < SDBS_TURNS_BLOCK; i++) {
        block->inputs[i] = found.inputs[found.slots[i]];
        block->turns[i] = found.next[found.slots[i]]++;
    }
}

static int64_t turns_in_blocks(const sdbs_turns *turns, int input, int64_t blocks) {
    int64_t positions = blocks * SDBS_TURNS_BLOCK;
    int low = 0;
    for (int high = turns->count; high - low > 1;) {
        int middle = (low + high) / 2;
        int64_t left = go_left(turns->shares[middle], positions);
        if (input < turns->inputs[middle]) {
            high = middle;
            positions = left;
        } else {
            low = middle;
            positions -= left;
        }
    }
    return turns->inputs[low] == input ? positions : 0;
}

int64_t sdbs_turns_before(const sdbs_turns *turns, int input, int64_t position) {
    int64_t count = turns_in_blocks(turns, input, position / SDBS_TURNS_BLOCK);
    if (position % SDBS_TURNS_BLOCK) {
        sdbs_turn_block block;
        sdbs_turns_fill(turns, position / SDBS_TURNS_BLOCK, &block);
        for (int i = 0; i < position % SDBS_TURNS_BLOCK; i++)
            count += block.inputs[i] == input;
    }
    return count;
}

int64_t sdbs_turns_find(const sdbs_turns *turns, int input, int64_t turn) {
    int64_t low = 0, high = SDBS_TURNS_END / SDBS_TURNS_BLOCK;
    if (turns_in_blocks(turns, input, high) <= turn)
        return SDBS_TURNS_END;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        *(turns_in_blocks(turns, input, middle) <= turn ? &low : &high) = middle;
    }
    sdbs_turn_block block;
    sdbs_turns_fill(turns, low, &block);
    int place = 0;
    while (place < SDBS_TURNS_BLOCK - 1 &&
           (block.inputs[place] != input || block.turns[place] != turn))
        place++;
    return low * SDBS_TURNS_BLOCK + place;
}
