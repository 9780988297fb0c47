/* The plans of mix, pack and bucket against the plainest way to get the same, and what they do with
 * damaged plans and indexes. */
#include <string.h>

#include "check.h"
#include "core/formats/megatron.h"
#include "core/sequences/buckets.h"
#include "core/sequences/cuts.h"
#include "core/sequences/fit.h"
#include "core/sequences/integers.h"
#include "core/sequences/turns.h"

#define MOST 400

static sdbs_error error;

static sdbs_words copy_of(const int64_t *lengths, int64_t count) {
    sdbs_words words = {0};
    CHECK(sdbs_words_append(&words, lengths, (size_t)count * sizeof *lengths));
    return words;
}

static int64_t random_lengths(uint64_t *seed, int64_t longest, int64_t *lengths) {
    int64_t count = random_below(seed, MOST), kinds = 1 + random_below(seed, 30);
    for (int64_t i = 0; i < count; i++) {
        uint64_t kind = *seed / 4096 + (uint64_t)random_below(seed, kinds);
        lengths[i] = random_below(seed, 9) ? random_below(&kind, longest + 1) : 0;
    }
    return count;
}

static void test_turns_count_up_and_keep_their_shares(void) {
    enum { INPUTS = 100, POSITIONS = 30000, WINDOW = 10000 };
    static int inputs[POSITIONS];
    for (uint64_t round = 0, seed = 0; round < 12; round++) {
        int count = 1 + (int)random_below(&seed, round % 2 ? INPUTS : 4);
        int64_t weights[INPUTS], next[INPUTS], held[INPUTS] = {0}, total = 0;
        for (int i = 0; i < count; i++)
            total += weights[i] = (i == 0) + random_below(&seed, 4) * random_below(&seed, 1 << 20);
        sdbs_turns turns;
        CHECK(!sdbs_turns_init(&turns, weights, count, round, &error));
        int64_t start = round % 3 ? random_below(&seed, INT64_MAX / 2) : 0;
        for (int i = 0; i < count; i++)
            next[i] = sdbs_turns_before(&turns, i, start);
        sdbs_turn_block block = {.number = -1};
        for (int at = 0; at < POSITIONS; at++) {
            int place = sdbs_turns_seek(&turns, start + at, &block), input = block.inputs[place];
            CHECK(weights[input] && block.turns[place] == next[input]++);
            CHECK(at % 997 || sdbs_turns_find(&turns, input, block.turns[place]) == start + at);
            held[inputs[at] = input]++;
            if (at >= WINDOW) {
                held[inputs[at - WINDOW]]--;
                CHECK(llabs(held[input] - weights[input] * WINDOW / total) < WINDOW / 100);
            }
        }
        for (int i = 0; i < count; i++)
            CHECK(weights[i] || sdbs_turns_find(&turns, i, 0) == SDBS_TURNS_END);
        sdbs_turns_free(&turns);
    }
}

static void test_cuts_cover_every_token_in_order(void) {
    for (uint64_t round = 0, seed = 0; round < 500; round++) {
        int64_t lengths[MOST], length = 1 + random_below(&seed, 70);
        int64_t count = random_lengths(&seed, 1 + random_below(&seed, 200), lengths);
        sdbs_words plan = copy_of(lengths, count);
        sdbs_cuts cuts;
        CHECK(!sdbs_cuts_plan(&plan, &error));
        CHECK(!sdbs_cuts_open(&cuts, plan.data, plan.count, &error));
        sdbs_pieces pieces = {0};
        int64_t document = 0, start = 0, rows = sdbs_divide_up(cuts.size.tokens, length);
        for (int64_t row = 0; row < rows; row++) {
            int64_t filled = pieces.count = 0;
            CHECK(!sdbs_cuts_row(&cuts, length, row, &pieces, &error));
            for (sdbs_piece *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
                for (; start == lengths[document]; start = 0)
                    document++;
                CHECK(piece->document == document && piece->start == start && piece->count > 0);
                start += piece->count;
                filled += piece->count;
                CHECK(piece->ends == (start == lengths[document]));
            }
            CHECK(filled == length || row == rows - 1);
        }
        for (; document < count; document++, start = 0)
            CHECK(start == lengths[document]);
        free(pieces.items);
        sdbs_words_free(&plan);
    }
}

/* Best fit, one piece at a time. Gives each document's row, and when it was placed. */
static int64_t fit_naively(const int64_t *lengths, int64_t count, int64_t length, int64_t *row_of,
                           int64_t *placed) {
    int64_t rooms[MOST], since[MOST], rows = 0;
    memset(placed, 0, MOST * sizeof *placed);
    for (int64_t now = 1;; now++) {
        int64_t next = -1, tokens = 0, best = -1;
        for (int64_t i = 0; i < count; i++) {
            if (!placed[i] && lengths[i] % length > tokens)
                tokens = lengths[next = i] % length;
        }
        if (next < 0)
            return rows;
        for (int64_t row = 0; row < rows; row++) {
            if (rooms[row] >= tokens && (best < 0 || rooms[row] < rooms[best] ||
                                         (rooms[row] == rooms[best] && since[row] < since[best])))
                best = row;
        }
        if (best < 0)
            rooms[best = rows++] = length;
        rooms[best] -= tokens;
        since[best] = placed[next] = now;
        row_of[next] = best;
    }
}

static void test_fit_is_best_fit_longest_first(void) {
    for (uint64_t round = 0, seed = 0; round < 400; round++) {
        int64_t lengths[MOST], row_of[MOST], placed[MOST], seen[MOST] = {0};
        int64_t length = 1 + random_below(&seed, round % 4 ? 100 : 20000);
        int64_t count = random_lengths(&seed, 1 + random_below(&seed, 2 * length), lengths);
        int64_t rows = fit_naively(lengths, count, length, row_of, placed);
        sdbs_words plan = copy_of(lengths, count);
        sdbs_fit fit;
        CHECK(!sdbs_fit_plan(&plan, length, &error));
        CHECK(!sdbs_fit_open(&fit, plan.data, plan.count, &error));
        CHECK(fit.size.rows == fit.size.full_rows + rows);
        sdbs_pieces pieces = {0};
        for (int64_t row = 0; row < fit.size.rows; row++) {
            int64_t latest = pieces.count = 0;
            CHECK(!sdbs_fit_row(&fit, row, &pieces, &error));
            for (sdbs_piece *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
                int64_t document = piece->document;
                if (row < fit.size.full_rows) {
                    CHECK(piece->start == seen[document] && piece->count == length);
                } else {
                    CHECK(row_of[document] == row - fit.size.full_rows);
                    CHECK(piece->start == SDBS_REST && placed[document] > latest);
                    latest = placed[document];
                }
                seen[document] += piece->count;
            }
        }
        CHECK(!memcmp(seen, lengths, (size_t)count * sizeof *seen));
        free(pieces.items);
        sdbs_words_free(&plan);
    }
}

static void test_buckets_hold_each_row_once_within_the_budget(void) {
    for (uint64_t round = 0, seed = 0; round < 300; round++) {
        sdbs_budget budget = {100 + random_below(&seed, 900), 1 + random_below(&seed, 50),
                              1 + random_below(&seed, 10)};
        int64_t lengths[MOST], seen[MOST] = {0}, count = random_lengths(&seed, 90, lengths), bucket;
        sdbs_words plan = copy_of(lengths, count), rows = {0};
        sdbs_buckets buckets;
        CHECK(!sdbs_buckets_plan(&plan, &budget, &error));
        CHECK(!sdbs_buckets_open(&buckets, plan.data, plan.count, &error));
        for (int64_t batch = 0; batch < buckets.size.batches; batch++) {
            CHECK(!sdbs_buckets_batch(&buckets, round, batch, &rows, &bucket, &error));
            int64_t width = bucket * budget.multiple;
            CHECK(rows.count > 0 && rows.count <= budget.max_rows);
            CHECK(rows.count * width <= budget.max_tokens);
            for (int64_t i = 0; i < rows.count; i++) {
                int64_t length = sdbs_max(lengths[rows.data[i]], 1);
                CHECK(length <= width && length > width - budget.multiple);
                seen[rows.data[i]]++;
            }
        }
        for (int64_t i = 0; i < count; i++)
            CHECK(seen[i] == 1);
        sdbs_words_free(&rows);
        sdbs_words_free(&plan);
    }
}

static void damage(uint64_t *seed, sdbs_words *plan) {
    static const int64_t values[] = {0, 1, -1, -2, 7, 1000, INT64_MAX, INT64_MIN};
    int64_t from_end = 1 + random_below(seed, random_below(seed, 2) ? plan->count : 3);
    plan->data[plan->count - from_end] = values[random_below(seed, 8)];
    plan->count -= !random_below(seed, 20);
    CHECK((plan->data = realloc(plan->data, (size_t)plan->count * 8))); /* for the sanitizer */
}

static void check_pieces(sdbs_pieces *pieces, int64_t documents, int64_t room) {
    for (int64_t i = 0; i < pieces->count; i++) {
        sdbs_piece piece = pieces->items[i];
        CHECK(piece.document >= 0 && piece.document < documents && piece.start >= SDBS_REST);
        CHECK(piece.count > 0 && (room -= piece.count) >= 0);
    }
}

static void test_a_damaged_plan_never_leads_outside(void) {
    int refused = 0;
    for (uint64_t round = 0, seed = 0; round < 3000; round++) {
        int64_t lengths[MOST], count = random_lengths(&seed, 40, lengths) % 60, bucket;
        sdbs_words plan = copy_of(lengths, count), rows = {0};
        sdbs_pieces pieces = {0};
        sdbs_cuts cuts;
        sdbs_fit fit;
        sdbs_buckets buckets;
        CHECK(!(round % 3 == 0   ? sdbs_cuts_plan(&plan, &error)
                : round % 3 == 1 ? sdbs_fit_plan(&plan, 32, &error)
                                 : sdbs_buckets_plan(&plan, &(sdbs_budget){99, 9, 4}, &error)));
        damage(&seed, &plan);
        sdbs_code code = round % 3 == 0 ? sdbs_cuts_open(&cuts, plan.data, plan.count, &error)
                         : round % 3 == 1
                             ? sdbs_fit_open(&fit, plan.data, plan.count, &error)
                             : sdbs_buckets_open(&buckets, plan.data, plan.count, &error);
        for (int64_t row = 0; !code && row < 100; row++, pieces.count = 0) {
            if (round % 3 == 0 && row * 32 < cuts.size.tokens &&
                !(code = sdbs_cuts_row(&cuts, 32, row, &pieces, &error)))
                check_pieces(&pieces, cuts.size.documents, 32);
            if (round % 3 == 1 && row < fit.size.rows &&
                !(code = sdbs_fit_row(&fit, row, &pieces, &error)))
                check_pieces(&pieces, fit.size.documents, fit.size.length);
            if (round % 3 == 2 && row < buckets.size.batches)
                code = sdbs_buckets_batch(&buckets, 0, row, &rows, &bucket, &error);
        }
        refused += code == SDBS_CORRUPT;
        free(pieces.items);
        sdbs_words_free(&rows);
        sdbs_words_free(&plan);
    }
    CHECK(refused > 1000);
}

static void test_integers_convert_exactly_or_say_where_not(void) {
    for (uint64_t round = 0, seed = 0; round < 6400; round++) {
        sdbs_integer from_type = round % 8, to_type = round / 8 % 8;
        int64_t in = sdbs_integer_bytes(from_type), out = sdbs_integer_bytes(to_type);
        int64_t count = 1 + random_below(&seed, 150), odd = random_below(&seed, count);
        char *from = malloc((size_t)(count * in + 1)), *to = malloc((size_t)(count * out + 1));
        sdbs_integers_count(from + 1, from_type, 0, count < 100, count);
        uint64_t bits = (UINT64_C(1) << (8 << random_below(&seed, 4) >> 1) << 1) -
                        (uint64_t)random_below(&seed, 2);
        bits = random_below(&seed, 2) ? bits << random_below(&seed, 33) : -bits;
        memcpy(from + 1 + odd * in, &bits, (size_t)in);
        __int128 value = sdbs_integer_read(from_type, from + 1 + odd * in);
        int64_t misfit = sdbs_integers_convert(to + 1, to_type, from + 1, from_type, count);
        CHECK(misfit == (sdbs_integer_read(to_type, to + 1 + odd * out) == value ? -1 : odd));
        for (int64_t i = 0; i < count; i++)
            CHECK(i == odd || sdbs_integer_read(to_type, to + 1 + i * out) == (count < 100) * i);
        sdbs_integers_count(to + 1, to_type, 1, 0, count);
        CHECK(sdbs_integers_are_ones(to + 1, to_type, count));
        to[1 + random_below(&seed, count * out)] ^= 4;
        CHECK(!sdbs_integers_are_ones(to + 1, to_type, count));
        free(from);
        free(to);
    }
}

static void test_a_damaged_index_never_leads_outside(void) {
    static const int32_t lengths[] = {3, 0, 5, 2};
    static const int64_t header[] = {4, 4}, rest[] = {0, 6, 6, 16, /* documents: */ 0, 1, 1, 4};
    static const int64_t bounds[] = {0, 6, 6, 20};
    enum { SIZE = 34 + sizeof lengths + sizeof rest };
    uint8_t good[SIZE] = "MMIDIDX\0\0\1\0\0\0\0\0\0\0\10";
    memcpy(good + 18, header, sizeof header);
    memcpy(good + 34, lengths, sizeof lengths);
    memcpy(good + 50, rest, sizeof rest);
    for (int round = -1; round < SIZE * 9; round++) {
        size_t size = round % 9 == 8 ? (size_t)round / 9 : SIZE;
        uint8_t *bytes = memcpy(malloc(size + !size), good, size);
        if (round >= 0 && size == SIZE)
            bytes[round / 9] ^= (uint8_t)(1 << round % 9);
        sdbs_megatron index;
        sdbs_code code = sdbs_megatron_open(&index, "x.idx", (sdbs_bytes){bytes, size}, 20, &error);
        for (int64_t i = 0, start, stop; !code && i < index.documents; i++) {
            if (!(code = sdbs_megatron_find(&index, i, &start, &stop, &error)))
                CHECK(round < 0 ? start == bounds[i] && stop == bounds[i + 1]
                                : start >= 0 && start <= stop && stop <= 20);
        }
        /* Only which document a sequence is in can change unnoticed. */
        CHECK(round < 0 ? !code : code || round / 9 >= SIZE - 32);
        free(bytes);
    }
}

int main(void) {
    RUN(test_turns_count_up_and_keep_their_shares);
    RUN(test_cuts_cover_every_token_in_order);
    RUN(test_fit_is_best_fit_longest_first);
    RUN(test_buckets_hold_each_row_once_within_the_budget);
    RUN(test_a_damaged_plan_never_leads_outside);
    RUN(test_integers_convert_exactly_or_say_where_not);
    RUN(test_a_damaged_index_never_leads_outside);
    return 0;
}
