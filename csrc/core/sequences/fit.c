#include "core/sequences/fit.h"

#include "core/base/sorted.h"

#define NONE (-1)
#define WORDS(type) ((int64_t)(sizeof(type) / sizeof(int64_t)))

typedef struct sdbs_fit_long {
    int64_t first_row, document;
} long_document;

/* From `first_row` on, each row takes the next `each` documents from sorted[start] on. */
typedef struct sdbs_fit_step {
    int64_t earlier; /* the step before this one in the same rows, or NONE */
    int64_t first_row, start, each, tokens;
} step;

/* Rows in a run have had the same steps. */
typedef struct sdbs_fit_run {
    int64_t first_row, last_step;
} run;

typedef struct open_run {
    run rows;
    int64_t count;
    int64_t next; /* in the line of runs that have the same room */
} open_run;

typedef struct line {
    int64_t first, last; /* meaningful while the room's bit is set */
} line;

typedef struct planner {
    int64_t length, rows;
    open_run *runs;
    int64_t run_count, run_capacity;
    sdbs_words steps;
    line *lines;     /* by room */
    uint64_t *rooms; /* a bit for each room that some run has */
    uint64_t *words; /* a bit for each word of `rooms` that is not 0 */
} planner;

static void join_line(planner *self, int64_t room, int64_t index) {
    uint64_t bit = UINT64_C(1) << room % 64;
    if (self->rooms[room / 64] & bit)
        self->runs[self->lines[room].last].next = index;
    else
        self->lines[room].first = index;
    self->lines[room].last = index;
    self->runs[index].next = NONE;
    self->rooms[room / 64] |= bit;
    self->words[room / 4096] |= UINT64_C(1) << room / 64 % 64;
}

static void leave_line(planner *self, int64_t room) {
    self->lines[room].first = self->runs[self->lines[room].first].next;
    if (self->lines[room].first == NONE && !(self->rooms[room / 64] ^= UINT64_C(1) << room % 64))
        self->words[room / 4096] ^= UINT64_C(1) << room / 64 % 64;
}

/* The least room that holds `tokens`, or NONE. */
static int64_t least_room(const planner *self, int64_t tokens) {
    uint64_t bits = self->rooms[tokens / 64] >> tokens % 64;
    if (bits)
        return tokens + __builtin_ctzll(bits);
    for (int64_t word = tokens / 64 + 1; word <= self->length / 64; word = (word / 64 + 1) * 64) {
        if ((bits = self->words[word / 64] >> word % 64)) {
            word += __builtin_ctzll(bits);
            return word * 64 + __builtin_ctzll(self->rooms[word]);
        }
    }
    return NONE;
}

/* Places the `count` rests of so many tokens, which begin at sorted[start]. */
static bool place(planner *self, int64_t tokens, int64_t start, int64_t count) {
    while (count) {
        if (!sdbs_grow(&self->runs, &self->run_capacity, self->run_count + 1, sizeof(open_run)))
            return false;
        int64_t room = least_room(self, tokens), index = self->run_count;
        open_run *from = room == NONE ? NULL : &self->runs[self->lines[room].first];
        room = from ? room : self->length;
        int64_t each = sdbs_min(room / tokens, count), rows = count / each;
        run before = from ? from->rows : (run){self->rows, NONE};
        if (!from) {
            self->rows += rows;
        } else if (rows < from->count) {
            from->rows.first_row += rows;
            from->count -= rows;
        } else {
            rows = from->count;
            index = self->lines[room].first;
            leave_line(self, room);
        }
        self->run_count += index == self->run_count;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): room was made above. */
        self->runs[index] =
            (open_run){{before.first_row, self->steps.count / WORDS(step)}, rows, NONE};
        join_line(self, room - each * tokens, index);
        step taken = {before.last_step, before.first_row, start, each, tokens};
        if (!sdbs_words_append(&self->steps, &taken, sizeof taken))
            return false;
        start += rows * each;
        count -= rows * each;
    }
    return true;
}

/* Counts the rests of each length, and leaves them in the first half of `lengths` as uint32_t, so
 * that the other half is free before the sorted documents take room. */
static bool take_rests(sdbs_words *lengths, sdbs_fit *fit, int64_t *counts, sdbs_words *longs) {
    int64_t length = fit->size.length;
    for (int64_t i = 0; i < lengths->count; i++) {
        int64_t tokens = lengths->data[i];
        if (tokens >= length) {
            if (!sdbs_words_append(longs, &(long_document){fit->size.full_rows, i},
                                   sizeof(long_document)))
                return false;
            fit->size.full_rows += tokens / length;
            tokens %= length;
        }
        counts[tokens]++;
        memcpy((uint32_t *)lengths->data + i, &(uint32_t){(uint32_t)tokens}, sizeof(uint32_t));
    }
    int64_t *half = realloc(lengths->data, (size_t)(lengths->count / 2 + 1) * sizeof *half);
    if (half)
        *lengths = (sdbs_words){half, 0, lengths->count / 2 + 1};
    fit->size.rests = fit->size.documents - counts[0];
    fit->size.long_documents = longs->count / WORDS(long_document);
    return half;
}

static int by_first_row(const void *a, const void *b) {
    int64_t first = ((const run *)a)->first_row, second = ((const run *)b)->first_row;
    return (first > second) - (first < second);
}

static bool write_plan(planner *self, sdbs_fit *fit, const sdbs_words *longs, sdbs_words *plan) {
    fit->size.rows = fit->size.full_rows + self->rows;
    fit->size.steps = self->steps.count / WORDS(step);
    fit->size.runs = self->run_count;
    if (self->run_count)
        qsort(self->runs, (size_t)self->run_count, sizeof(open_run), by_first_row);
    bool ok = sdbs_words_append(plan, longs->data, (size_t)longs->count * sizeof(int64_t)) &&
              sdbs_words_append(plan, self->steps.data, (size_t)fit->size.steps * sizeof(step));
    for (int64_t i = 0; ok && i < self->run_count; i++)
        ok = sdbs_words_append(plan, &self->runs[i].rows, sizeof(run));
    return ok && sdbs_words_append(plan, &fit->size, sizeof fit->size);
}

sdbs_code sdbs_fit_plan(sdbs_words *lengths, int64_t length, sdbs_error *error) {
    sdbs_fit fit = {.size = {.documents = lengths->count, .length = length}};
    planner self = {.length = length,
                    .lines = calloc((size_t)length, sizeof(line)),
                    .rooms = calloc((size_t)length / 64 + 1, sizeof(uint64_t)),
                    .words = calloc((size_t)length / 4096 + 1, sizeof(uint64_t))};
    int64_t *next = calloc((size_t)length, sizeof *next); /* counts, then places in `sorted` */
    sdbs_words longs = {0}, plan = {0};
    bool ok = self.lines && self.rooms && self.words && next &&
              take_rests(lengths, &fit, next, &longs) && sdbs_words_add(&plan, fit.size.rests);
    for (int64_t tokens = length - 1, start = 0; ok && tokens > 0; tokens--) {
        int64_t count = next[tokens];
        if (count) {
            ok = place(&self, tokens, start, count);
            next[tokens] = start;
            start += count;
        }
    }
    for (int64_t i = 0; ok && i < fit.size.documents; i++) {
        uint32_t tokens;
        memcpy(&tokens, (uint32_t *)lengths->data + i, sizeof tokens);
        if (tokens)
            plan.data[next[tokens]++] = i;
    }
    sdbs_words_free(lengths);
    ok = ok && write_plan(&self, &fit, &longs, &plan);
    *lengths = plan;
    sdbs_words_free(&longs);
    sdbs_words_free(&self.steps);
    free(self.runs);
    free(self.lines);
    free(self.rooms);
    free(self.words);
    free(next);
    return ok ? SDBS_OK : sdbs_fail_memory(error);
}

sdbs_code sdbs_fit_open(sdbs_fit *fit, const int64_t *words, int64_t count, sdbs_error *error) {
    if (!sdbs_words_ending(words, count, &fit->size, sizeof fit->size))
        return sdbs_fail_plan(error);
    int64_t longs = fit->size.rests,
            part[] = {longs, fit->size.long_documents, fit->size.steps, fit->size.runs};
    for (int i = 0; i < 4; i++) {
        if (part[i] > count)
            return sdbs_fail_plan(error);
    }
    int64_t steps = longs + fit->size.long_documents * WORDS(long_document);
    int64_t runs = steps + fit->size.steps * WORDS(step);
    if (runs + fit->size.runs * WORDS(run) + WORDS(fit->size) != count ||
        fit->size.length > SDBS_MAX_PACK_LENGTH)
        return sdbs_fail_plan(error);
    fit->sorted = words;
    fit->long_documents = (const long_document *)(words + longs);
    fit->steps = (const step *)(words + steps);
    fit->runs = (const run *)(words + runs);
    return SDBS_OK;
}

static bool within(int64_t value, int64_t bound) {
    return value >= 0 && value < bound;
}

static sdbs_code full_row(const sdbs_fit *fit, int64_t row, sdbs_pieces *pieces,
                          sdbs_error *error) {
    int64_t index =
        sdbs_rank(fit->long_documents, fit->size.long_documents, sizeof(long_document), row + 1);
    const long_document *own = &fit->long_documents[index - (index > 0)];
    if (!index || own->first_row < 0 || !within(own->document, fit->size.documents))
        return sdbs_fail_plan(error);
    sdbs_piece *piece = sdbs_pieces_add(pieces, 1);
    if (!piece)
        return sdbs_fail_memory(error);
    int64_t start = sdbs_multiply_capped(row - own->first_row, fit->size.length);
    *piece = (sdbs_piece){own->document, start, fit->size.length, false};
    return SDBS_OK;
}

sdbs_code sdbs_fit_row(const sdbs_fit *fit, int64_t row, sdbs_pieces *pieces, sdbs_error *error) {
    if (row < fit->size.full_rows)
        return full_row(fit, row, pieces, error);
    row -= fit->size.full_rows;
    int64_t index = sdbs_rank(fit->runs, fit->size.runs, sizeof(run), row + 1);
    if (!index)
        return sdbs_fail_plan(error);
    int64_t first = pieces->count, room = fit->size.length;
    for (int64_t at = fit->runs[index - 1].last_step; at != NONE; at = fit->steps[at].earlier) {
        if (!within(at, fit->size.steps))
            return sdbs_fail_plan(error);
        const step *taken = &fit->steps[at];
        if (taken->tokens < 1 || taken->each < 1 || taken->each > room / taken->tokens ||
            !within(taken->first_row, row + 1) || taken->start < 0)
            return sdbs_fail_plan(error);
        int64_t end = sdbs_add_capped(
            taken->start, sdbs_multiply_capped(row - taken->first_row + 1, taken->each));
        room -= taken->each * taken->tokens;
        sdbs_piece *added = sdbs_pieces_add(pieces, taken->each);
        if (!added)
            return sdbs_fail_memory(error);
        for (int64_t i = 0; i < taken->each; i++) {
            if (end > fit->size.rests || !within(fit->sorted[end - 1 - i], fit->size.documents))
                return sdbs_fail_plan(error);
            added[i] = (sdbs_piece){fit->sorted[end - 1 - i], SDBS_REST, taken->tokens, true};
        }
    }
    /* The steps were followed from the last to the first. */
    for (int64_t last = pieces->count - 1; first < last; first++, last--) {
        sdbs_piece piece = pieces->items[first];
        pieces->items[first] = pieces->items[last];
        pieces->items[last] = piece;
    }
    return SDBS_OK;
}
