/* Packs a stream, a window of documents at a time.
 *
 * Mode "split" gives the rows that it would for indexed data. Mode "whole" fits each window by
 * itself, so a window's size is part of the order, and must never change. */
#include "core/run/calls.h"
#include "core/run/cursor.h"
#include "core/sequences/fit.h"
#include "core/sequences/packing.h"

#define WINDOW_TOKENS (INT64_C(1) << 22)
#define FEWEST_WINDOW_ROWS 16
#define MOST_WINDOW_ROWS 512
#define MOST_WINDOW_DOCUMENTS 65536
#define MOST_READ_AT_ONCE 1024
#define MOST_TOKENS_AT_ONCE (INT64_C(1) << 16)

typedef struct packer_cursor {
    sdbs_cursor base;
    sdbs_feed input;
    sdbs_packing_list held; /* no document in it is empty */
    sdbs_words lengths;
    int64_t tokens;    /* held, and not yet in a row */
    int64_t seen;      /* tokens so far */
    int64_t next, end; /* "split": the next document, and its first token that is left */
    sdbs_words plan;   /* "whole": that of the window, whose rows `next` to `end` are left */
    sdbs_fit fit;
} packer_cursor;

static bool is_full(const packer_cursor *self, const sdbs_packer *packer, int64_t rows) {
    if (!packer->whole)
        return self->tokens >= rows * packer->length;
    rows = sdbs_min(sdbs_max(WINDOW_TOKENS / packer->length, FEWEST_WINDOW_ROWS), MOST_WINDOW_ROWS);
    return self->tokens >= rows * packer->length || self->lengths.count == MOST_WINDOW_DOCUMENTS;
}

static sdbs_code hold_next(packer_cursor *self, sdbs_context *context) {
    sdbs_block *held = &self->held.rows;
    int64_t position = self->input.position;
    sdbs_document document = {0};
    sdbs_code code = sdbs_block_take(held, sdbs_feed_pop(&self->input, 1), 1, context->error);
    code = code ? code : sdbs_tabulate(context, held, held->count - 1);
    code = code ? code
                : sdbs_document_admit(context, self->base.reading.stage,
                                      &held->rows[held->count - 1], position, &document);
    if (!code && document.length &&
        !(sdbs_words_append(&self->held.positions, &position, sizeof position) &&
          sdbs_words_append(&self->lengths, &document.length, sizeof document.length)))
        code = sdbs_fail_memory(context->error);
    sdbs_block_truncate(held, self->lengths.count);
    if (!code) {
        self->tokens += document.length;
        self->seen += document.length;
    }
    return code;
}

/* Takes the documents that are at hand, until there are enough for `rows`. If there are too few,
 * it tells how the input ended. */
static sdbs_code hold_more(packer_cursor *self, sdbs_context *context, int64_t rows) {
    const sdbs_packer *packer = self->base.reading.stage->own;
    int64_t usual = sdbs_max(1, self->seen / sdbs_max(1, self->input.position));
    int64_t want = packer->whole ? MOST_READ_AT_ONCE : rows * packer->length / usual + 1;
    sdbs_feed_fill(&self->input, context, 1, self->seen ? sdbs_min(want, MOST_READ_AT_ONCE) : 1);
    sdbs_code code = SDBS_OK;
    while (!code && sdbs_feed_waiting(&self->input) && !is_full(self, packer, rows))
        code = hold_next(self, context);
    return code || is_full(self, packer, rows) ? code : sdbs_feed_status(&self->input, context);
}

static void drop_documents(packer_cursor *self, int64_t count) {
    sdbs_packing_list *held = &self->held;
    size_t kept = (size_t)(held->rows.count - count);
    if (!count)
        return;
    for (int64_t i = 0; i < count; i++)
        sdbs_row_clear(&held->rows.rows[i]);
    memmove(held->rows.rows, held->rows.rows + count, kept * sizeof(sdbs_row));
    memmove(held->positions.data, held->positions.data + count, kept * sizeof(int64_t));
    if (kept)
        memmove(self->lengths.data, self->lengths.data + count, kept * sizeof(int64_t));
    held->rows.count = held->positions.count = self->lengths.count = (int64_t)kept;
}

static bool end_row(sdbs_packing_list *list) {
    return sdbs_words_append(&list->ends, &list->pieces.count, sizeof list->pieces.count);
}

static bool cut_row(packer_cursor *self, int64_t length) {
    for (int64_t room = sdbs_min(length, self->tokens); room;) {
        sdbs_piece *piece = sdbs_pieces_add(&self->held.pieces, 1);
        if (!piece)
            return false;
        int64_t left = self->lengths.data[self->next] - self->end;
        *piece = (sdbs_piece){self->next, self->end, sdbs_min(left, room), left <= room};
        self->next += piece->ends;
        self->end = piece->ends ? 0 : self->end + room;
        self->tokens -= piece->count;
        room -= piece->count;
    }
    return end_row(&self->held);
}

static sdbs_code next_split(packer_cursor *self, sdbs_context *context, int64_t want,
                            sdbs_block *out) {
    const sdbs_stage *stage = self->base.reading.stage;
    int64_t length = ((const sdbs_packer *)stage->own)->length;
    /* So a failure of the input comes after all the rows that lie before it. */
    sdbs_code status = self->tokens < length ? hold_more(self, context, want) : SDBS_OK;
    int64_t rows = self->tokens / length + (status == SDBS_END && self->tokens % length);
    for (int64_t i = 0; i < sdbs_min(rows, want); i++) {
        if (!cut_row(self, length))
            return sdbs_fail_memory(context->error);
    }
    sdbs_code code = sdbs_pack_rows(context, stage, &self->held, out);
    drop_documents(self, self->next);
    self->next = 0;
    return code ? code : status;
}

static sdbs_code plan_window(packer_cursor *self, int64_t length, sdbs_error *error) {
    sdbs_words_free(&self->plan);
    self->plan = self->lengths;
    self->lengths = (sdbs_words){0};
    if (sdbs_fit_plan(&self->plan, length, error) ||
        sdbs_fit_open(&self->fit, self->plan.data, self->plan.count, error))
        return error->code;
    self->tokens = self->next = 0;
    self->end = self->fit.size.rows;
    return SDBS_OK;
}

static sdbs_code next_whole(packer_cursor *self, sdbs_context *context, int64_t want,
                            sdbs_block *out) {
    const sdbs_stage *stage = self->base.reading.stage;
    const sdbs_packer *packer = stage->own;
    if (self->next == self->end) {
        sdbs_code status = hold_more(self, context, want);
        if (status ? status != SDBS_END || !self->tokens : !is_full(self, packer, want))
            return status;
        if (plan_window(self, packer->length, context->error))
            return context->error->code;
    }
    for (int64_t stop = sdbs_min(self->next + want, self->end); self->next < stop; self->next++) {
        if (sdbs_fit_row(&self->fit, self->next, &self->held.pieces, context->error))
            return context->error->code;
        if (!end_row(&self->held))
            return sdbs_fail_memory(context->error);
    }
    sdbs_code code = sdbs_pack_rows(context, stage, &self->held, out);
    if (self->next == self->end)
        drop_documents(self, self->held.rows.count);
    return code;
}

static sdbs_code pack_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                           sdbs_block *out) {
    packer_cursor *self = (packer_cursor *)cursor;
    const sdbs_packer *packer = cursor->reading.stage->own;
    if (!self->input.reading.stage)
        sdbs_feed_aim(&self->input, &cursor->reading, cursor->reading.stage->inputs[0]);
    want = sdbs_min(want, sdbs_max(1, MOST_TOKENS_AT_ONCE / packer->length));
    return (packer->whole ? next_whole : next_split)(self, context, want, out);
}

static void pack_close(sdbs_cursor *cursor) {
    packer_cursor *self = (packer_cursor *)cursor;
    sdbs_feed_close(&self->input);
    sdbs_packing_list_free(&self->held);
    sdbs_words_free(&self->lengths);
    sdbs_words_free(&self->plan);
    free(self);
}

const sdbs_cursor_type sdbs_pack_cursor = {sizeof(packer_cursor), pack_next, pack_close};
