#include "core/scheduler/forming.h"

#include <stdlib.h>

#include "core/base/numbers.h"

/* Only so many pieces at the front of a lane are sorted, which bounds the time under the lock. */
#define MOST_CANDIDATES 2048
/* Running a batch at all is taken to cost as much as this share of a full batch's tokens. Without
 * such a cost no two lengths would ever go together. */
#define FIXED_COST (1.0 / 16)

int64_t sdbs_rows_run(const sdbs_batch_limits *limits, int64_t rows) {
    const int64_t *size = limits->sizes;
    while (size && *size < rows)
        size++;
    return size ? *size : rows;
}

int64_t sdbs_most_rows(const sdbs_batch_limits *limits, int64_t length) {
    if (limits->tokens == INT64_MAX)
        return limits->rows;
    int64_t fitting = limits->tokens / sdbs_max(length, 1), rows = limits->sizes ? 0 : fitting;
    for (const int64_t *size = limits->sizes; size && rows < limits->rows && *size <= fitting;)
        rows = *size++;
    return sdbs_min(rows, limits->rows);
}

static int64_t form_in_order(sdbs_piece *leader, int64_t rows) {
    int64_t count = 1;
    rows -= leader->size;
    for (sdbs_piece *piece = leader->lane->admitted.first; piece; piece = piece->next) {
        if (piece == leader)
            continue;
        if ((rows -= piece->size) < 0)
            break;
        piece->chosen = true;
        count++;
    }
    return count;
}

/* By length. */

typedef enum side { LONGER, SHORTER, FILLER, SIDES } side;

typedef struct candidate {
    sdbs_piece *piece;
    int64_t distance; /* the nearest of each side are tried first */
    int age;
    side side;
} candidate;

typedef struct draft {
    int64_t rows, tokens, length;
    int64_t taken[SIDES];
} draft;

typedef struct search {
    const sdbs_batch_limits *limits;
    int64_t most_rows;
    double fixed_cost;
    const candidate *sides[SIDES];
    int64_t counts[SIDES];
    draft best;
    double best_yield;
} search;

/* An empty example still takes a row. */
static int64_t length_of(const sdbs_piece *piece) {
    return sdbs_max(piece->task->length, 1);
}

static int64_t tokens_of(const sdbs_piece *piece) {
    return sdbs_max(piece->tokens, piece->size);
}

static int nearest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->side != b->side)
        return a->side < b->side ? -1 : 1;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    return a->age - b->age;
}

static candidate candidate_for(sdbs_piece *piece, const sdbs_piece *leader, int age) {
    int64_t excess = length_of(piece) - length_of(leader);
    if (piece->task->priority < leader->task->priority)
        return (candidate){piece, -excess, age, FILLER};
    return (candidate){piece, excess < 0 ? -excess : excess, age, excess < 0 ? SHORTER : LONGER};
}

static void gather(search *search, candidate *candidates, const sdbs_piece *leader) {
    const sdbs_pieces *lane = &leader->lane->admitted;
    int count = 0;
    for (sdbs_piece *piece = lane->first; piece && count < MOST_CANDIDATES; piece = piece->next) {
        if (piece == leader)
            continue;
        candidates[count] = candidate_for(piece, leader, count);
        search->counts[candidates[count++].side]++;
    }
    qsort(candidates, (size_t)count, sizeof *candidates, nearest_first);
    for (side side = 0; side < SIDES; candidates += search->counts[side++])
        search->sides[side] = candidates;
    double mean_length = (double)sdbs_max(lane->tokens, lane->rows) / (double)lane->rows;
    double by_rows = mean_length * (double)search->limits->rows;
    double by_tokens = (double)search->limits->tokens;
    search->fixed_cost = FIXED_COST * (by_rows < by_tokens ? by_rows : by_tokens);
}

/* Adds the next piece of one side, unless there is none or it does not fit. */
static bool extend(const search *search, draft *draft, side side) {
    if (draft->taken[side] == search->counts[side])
        return false;
    const sdbs_piece *piece = search->sides[side][draft->taken[side]].piece;
    int64_t length = sdbs_max(draft->length, length_of(piece));
    if (piece->size > search->most_rows - draft->rows)
        return false;
    int64_t rows = draft->rows + piece->size;
    if (sdbs_multiply_capped(sdbs_rows_run(search->limits, rows), length) > search->limits->tokens)
        return false;
    draft->rows = rows;
    draft->length = length;
    draft->tokens += tokens_of(piece);
    draft->taken[side]++;
    return true;
}

/* Tries `draft` with each number of pieces from one side. */
static void try_side(search *search, draft draft, side side) {
    do {
        double padded = (double)sdbs_rows_run(search->limits, draft.rows) * (double)draft.length;
        double yield = (double)draft.tokens / (padded + search->fixed_cost);
        if (yield >= search->best_yield) {
            search->best = draft;
            search->best_yield = yield;
        }
    } while (extend(search, &draft, side));
}

static int64_t form_by_length(const sdbs_batch_limits *limits, sdbs_piece *leader, int64_t rows) {
    candidate candidates[MOST_CANDIDATES];
    search search = {.limits = limits, .most_rows = rows};
    gather(&search, candidates, leader);
    draft next = {.rows = leader->size, .tokens = tokens_of(leader), .length = length_of(leader)};
    for (bool more = true; more;) {
        draft so_far = next;
        more = extend(&search, &next, LONGER);
        /* One more of the same length adds no padding, so there is no reason to stop before it. */
        if (!more || next.length > so_far.length)
            try_side(&search, so_far, SHORTER);
    }
    while (search.counts[FILLER] && length_of(search.sides[FILLER]->piece) > search.best.length) {
        search.sides[FILLER]++;
        search.counts[FILLER]--;
    }
    try_side(&search, search.best, FILLER);

    int64_t count = 1;
    for (side side = 0; side < SIDES; side++) {
        for (int64_t i = 0; i < search.best.taken[side]; i++, count++)
            search.sides[side][i].piece->chosen = true;
    }
    return count;
}

int64_t sdbs_form_batch(const sdbs_batch_limits *limits, sdbs_piece *leader, int64_t rows) {
    leader->chosen = true;
    return limits->by_length ? form_by_length(limits, leader, rows) : form_in_order(leader, rows);
}
