#include "core/sequences/cuts.h"

#include "core/base/sorted.h"

#define DOCUMENTS_PER_MARK 8

/* One at or before each token, and one after the last. */
static int64_t mark_count(const sdbs_cuts *cuts) {
    return (cuts->size.tokens >> cuts->size.shift) + 2;
}

sdbs_code sdbs_cuts_plan(sdbs_words *lengths, sdbs_error *error) {
    sdbs_cuts cuts = {.size.documents = lengths->count};
    int64_t documents = lengths->count, tokens = 0;
    for (int64_t i = 0; i < documents; i++)
        lengths->data[i] = tokens = sdbs_add_capped(tokens, lengths->data[i]);
    if (tokens >> 61)
        return sdbs_fail(error, SDBS_INVALID, "pack() takes at most 2^61 tokens");
    cuts.size.tokens = tokens;
    while (tokens >> cuts.size.shift > documents / DOCUMENTS_PER_MARK)
        cuts.size.shift++;
    int64_t *marks = sdbs_words_add(lengths, mark_count(&cuts));
    if (!marks)
        return sdbs_fail_memory(error);
    for (int64_t i = 0, document = 0, count = mark_count(&cuts); i < count; i++) {
        while (document < documents && lengths->data[document] <= i << cuts.size.shift)
            document++;
        marks[i] = document;
    }
    return sdbs_words_append(lengths, &cuts.size, sizeof cuts.size) ? SDBS_OK
                                                                    : sdbs_fail_memory(error);
}

sdbs_code sdbs_cuts_open(sdbs_cuts *cuts, const int64_t *words, int64_t count, sdbs_error *error) {
    if (!sdbs_words_ending(words, count, &cuts->size, sizeof cuts->size) || cuts->size.shift > 61 ||
        cuts->size.tokens >> 61 || cuts->size.documents > count ||
        cuts->size.documents + mark_count(cuts) + 3 != count)
        return sdbs_fail_plan(error);
    cuts->ends = words;
    cuts->marks = words + cuts->size.documents;
    return SDBS_OK;
}

void sdbs_cuts_prefetch(const sdbs_cuts *cuts, int64_t length, const int64_t *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t document = cuts->marks[rows[i] * length >> cuts->size.shift];
        for (int ahead = 0; ahead < 3 && document >= 0 && document < cuts->size.documents;
             ahead++) {
            __builtin_prefetch(cuts->ends + document);
            document += DOCUMENTS_PER_MARK;
        }
    }
}

sdbs_code sdbs_cuts_row(const sdbs_cuts *cuts, int64_t length, int64_t row, sdbs_pieces *pieces,
                        sdbs_error *error) {
    int64_t token = row * length, stop = sdbs_min(token + length, cuts->size.tokens);
    const int64_t *mark = cuts->marks + (token >> cuts->size.shift), *ends = cuts->ends;
    if (mark[0] < 0 || mark[0] > mark[1] || mark[1] > cuts->size.documents)
        return sdbs_fail_plan(error);
    int64_t document = mark[0] + sdbs_rank(ends + mark[0], mark[1] - mark[0], 8, token + 1);
    for (; token < stop; document++) {
        int64_t begins = document ? ends[document - 1] : 0;
        if (document == cuts->size.documents || begins < 0 || begins > token ||
            ends[document] < token)
            return sdbs_fail_plan(error);
        if (ends[document] == token)
            continue;
        sdbs_piece *piece = sdbs_pieces_add(pieces, 1);
        if (!piece)
            return sdbs_fail_memory(error);
        int64_t count = sdbs_min(ends[document], stop) - token;
        *piece = (sdbs_piece){document, token - begins, count, ends[document] <= stop};
        token += count;
    }
    return SDBS_OK;
}
