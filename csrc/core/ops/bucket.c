/* Padded batches of rows of similar length. With a plan it is indexed. Without one it is a stream,
 * in which each bucket is yielded when it is full, and the rest at the end, narrowest first. */
#include "core/base/host.h"
#include "core/base/sorted.h"
#include "core/plan/keys.h"
#include "core/run/calls.h"
#include "core/run/collate.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"
#include "core/sequences/answers.h"
#include "core/sequences/buckets.h"
#include "core/sequences/lengths.h"

#define READ_AT_ONCE 256

typedef struct bucket {
    sdbs_budget budget;
    uint64_t seed;
    void *tidy; /* element -> the same, with arrays in place of tensors and their like */
    void *pads; /* element -> the pad value of each of its fields */
    bool streams;
    bool measures;       /* see lengths.h */
    sdbs_memory lengths; /* the user's, if any */
    sdbs_memory plan;
    sdbs_buckets buckets;
    sdbs_answers collators;
    sdbs_table *numbers;
} bucket;

typedef struct known_collator {
    sdbs_answer answer;
    sdbs_collator collator;
} known_collator;

static sdbs_traits traits(const sdbs_stage *stage) {
    const bucket *self = stage->own;
    return (sdbs_traits){.randomness = SDBS_RANDOM_EACH_EPOCH,
                         .origins = SDBS_KEEPS_ORIGINS,
                         .effort = SDBS_MOVES_ROWS,
                         .role = self->lengths.data ? SDBS_NAMES_ROWS : SDBS_GROUPS_ROWS,
                         .seed = self->seed};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    bucket *self = stage->own;
    if (self->budget.multiple < 1 || self->budget.max_rows < 1)
        return sdbs_fail(error, SDBS_INVALID, "an argument of %s is out of range", stage->name);
    if (sdbs_answers_init(&self->collators, stage, error))
        return error->code;
    if (self->measures)
        return sdbs_lengths_table(stage, &self->numbers, error);
    stage->row_bytes = 0;
    if (self->streams)
        stage->indexed = stage->counted = false;
    if (self->streams || stage->unsized)
        return SDBS_OK;
    if (self->lengths.data && self->lengths.bytes / 8 != stage->length)
        return sdbs_fail(error, SDBS_INVALID,
                         "bucket() was given %lld lengths for a dataset of %lld elements",
                         (long long)self->lengths.bytes / 8, (long long)stage->length);
    if (sdbs_buckets_open(&self->buckets, self->plan.data, self->plan.bytes / 8, error))
        return error->code;
    if (self->buckets.size.rows != stage->length)
        return sdbs_fail_plan(error);
    stage->length = self->buckets.size.batches;
    return SDBS_OK;
}

/* The longest first axis among its arrays. It may replace the row by one that has more of them. */
static sdbs_code row_length(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                            int64_t position, int64_t *length) {
    const sdbs_functions *functions = context->plan->functions;
    if (row->table->layout->has_objects) {
        sdbs_host_enter();
        if (functions->map(stage, ((const bucket *)stage->own)->tidy, row, position, 0,
                           context->error) ||
            functions->tabulate(row, context->error))
            return context->error->code;
    }
    const sdbs_layout *layout = row->table->layout;
    *length = -1;
    for (int i = 0; i < layout->column_count; i++) {
        if (layout->types[i].content == SDBS_NUMBERS && layout->types[i].axes)
            *length = sdbs_max(*length, sdbs_cell_of(row, i).length);
    }
    if (*length >= 0)
        return SDBS_OK;
    sdbs_fail(context->error, SDBS_WRONG_TYPE,
              "bucket() finds no array or list of numbers in this element, and so no length: "
              "tokenise it first, or pass lengths=");
    return sdbs_blame_stage(context, stage, position, row);
}

static sdbs_code find_collator(sdbs_context *context, const sdbs_stage *stage, const sdbs_row *row,
                               int64_t position, sdbs_collator **collator) {
    bucket *self = stage->own;
    sdbs_answer *answer = sdbs_answers_find(&self->collators, row->table->layout);
    if (!answer) {
        if (sdbs_answer_ask(context, stage, self->pads, row, position, sizeof(known_collator),
                            &answer))
            return context->error->code;
        *collator = &((known_collator *)answer)->collator;
        (*collator)->pad = answer->row.handle;
        if (sdbs_collator_init(*collator, &answer->keeper, context->error)) {
            sdbs_answer_free(answer);
            return context->error->code;
        }
        sdbs_answers_add(&self->collators, answer);
    }
    *collator = &((known_collator *)answer)->collator;
    return SDBS_OK;
}

/* `rows` have columns, and `longest` is the length of the longest. */
static sdbs_code make_batch(sdbs_context *context, const sdbs_stage *stage, sdbs_block *rows,
                            int64_t longest, int64_t position, sdbs_block *out) {
    int64_t multiple = ((const bucket *)stage->own)->budget.multiple;
    sdbs_members members = {rows->rows, rows->count, longest,
                            sdbs_divide_up(longest, multiple) * multiple};
    sdbs_collator *collator = NULL;
    sdbs_code code = find_collator(context, stage, rows->rows, position, &collator);
    return code ? code : sdbs_make_batch(context, stage, collator, members, position, out);
}

static sdbs_code longest_of(sdbs_context *context, const sdbs_stage *stage, sdbs_block *rows,
                            const int64_t *positions, int64_t number, int64_t *longest) {
    const bucket *self = stage->own;
    const int64_t *given = self->lengths.data;
    *longest = 0;
    for (int64_t i = 0, length = 0; i < rows->count; i++) {
        if (given)
            length = given[positions[i]];
        else if (row_length(context, stage, &rows->rows[i], positions[i], &length))
            return context->error->code;
        if (sdbs_divide_up(length, self->budget.multiple) > number) {
            sdbs_fail(context->error, SDBS_INVALID,
                      "this row is longer than when bucket() planned its batches: rows must not "
                      "change, and a function before cache() must repeat itself");
            return sdbs_blame_stage(context, stage, positions[i], NULL);
        }
        *longest = sdbs_max(*longest, length);
    }
    return SDBS_OK;
}

static sdbs_code eval_one(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                          int64_t position, sdbs_words *members, sdbs_block *rows,
                          sdbs_block *out) {
    const bucket *self = stage->own;
    int64_t number, longest;
    if (sdbs_buckets_batch(&self->buckets, sdbs_hash(stage->key, epoch_key), position, members,
                           &number, context->error))
        return context->error->code;
    int64_t count = members->count, *copy = sdbs_words_add(members, count);
    if (!copy)
        return sdbs_fail_memory(context->error);
    memcpy(copy, members->data, (size_t)count * sizeof *copy);
    if (sdbs_eval_spread(context, stage->inputs[0], epoch_key, copy, count, rows) ||
        sdbs_tabulate(context, rows, 0) ||
        longest_of(context, stage, rows, members->data, number, &longest))
        return context->error->code;
    return make_batch(context, stage, rows, longest, position, out);
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const bucket *self = stage->own;
    if (self->measures)
        return sdbs_eval_lengths(context, stage, epoch_key, positions, count, row_length,
                                 self->numbers, out);
    sdbs_words members = {0};
    sdbs_block rows = {0};
    sdbs_code code = SDBS_OK;
    for (int64_t i = 0; i < count && !code; i++) {
        code = eval_one(context, stage, epoch_key, positions[i], &members, &rows, out);
        sdbs_block_truncate(&rows, 0);
    }
    sdbs_block_free(&rows);
    sdbs_words_free(&members);
    return code;
}

typedef struct open_bucket {
    int64_t number;
    int64_t longest;
    sdbs_block rows;
} open_bucket;

typedef struct sorter {
    sdbs_cursor base;
    sdbs_feed input;
    sdbs_block row;       /* the one being sorted */
    open_bucket *buckets; /* by number */
    int64_t count, capacity;
    int64_t flushed; /* buckets, once the input has ended */
    int64_t position;
} sorter;

static open_bucket *bucket_numbered(sorter *self, int64_t number) {
    int64_t at = sdbs_rank(self->buckets, self->count, sizeof(open_bucket), number);
    if (at < self->count && self->buckets[at].number == number)
        return &self->buckets[at];
    if (!sdbs_grow(&self->buckets, &self->capacity, self->count + 1, sizeof(open_bucket)))
        return NULL;
    memmove(self->buckets + at + 1, self->buckets + at,
            (size_t)(self->count++ - at) * sizeof(open_bucket));
    self->buckets[at] = (open_bucket){.number = number};
    return &self->buckets[at];
}

static sdbs_code flush(sorter *self, sdbs_context *context, open_bucket *full, sdbs_block *out) {
    const sdbs_reading *reading = &self->base.reading;
    int64_t position = self->position++;
    sdbs_code code =
        sdbs_demanded(reading->demand, position)
            ? make_batch(context, reading->stage, &full->rows, full->longest, position, out)
            : sdbs_block_take(out, &(sdbs_row){0}, 1, context->error);
    sdbs_block_truncate(&full->rows, 0);
    full->longest = 0;
    return code;
}

static sdbs_code sort_next(sorter *self, sdbs_context *context, sdbs_block *out) {
    const sdbs_stage *stage = self->base.reading.stage;
    const sdbs_budget *budget = stage->own;
    int64_t position = self->input.position, length = 0, number = 0;
    sdbs_block_truncate(&self->row, 0);
    if (sdbs_block_take(&self->row, sdbs_feed_pop(&self->input, 1), 1, context->error) ||
        sdbs_tabulate(context, &self->row, 0) ||
        row_length(context, stage, self->row.rows, position, &length) ||
        sdbs_bucket_of(budget, length, position, &number, context->error))
        return context->error->code;
    open_bucket *own = bucket_numbered(self, number);
    if (!own || sdbs_block_take(&own->rows, self->row.rows, 1, context->error))
        return sdbs_fail_memory(context->error);
    own->longest = sdbs_max(own->longest, length);
    return own->rows.count < sdbs_bucket_rows(budget, number) ? SDBS_OK
                                                              : flush(self, context, own, out);
}

static sdbs_code sorter_next(sdbs_cursor *cursor, sdbs_context *context, int64_t want,
                             sdbs_block *out) {
    sorter *self = (sorter *)cursor;
    if (!self->input.reading.stage)
        sdbs_feed_aim(&self->input, &cursor->reading, cursor->reading.stage->inputs[0]);
    int64_t goal = sdbs_add_capped(out->count, want);
    sdbs_feed_fill(&self->input, context, 1, READ_AT_ONCE);
    sdbs_code code = SDBS_OK;
    while (!code && out->count < goal && sdbs_feed_waiting(&self->input))
        code = sort_next(self, context, out);
    if (code || (code = sdbs_feed_status(&self->input, context)) != SDBS_END)
        return code;
    for (; self->flushed < self->count; self->flushed++) {
        open_bucket *left = &self->buckets[self->flushed];
        if (out->count == goal)
            return SDBS_OK;
        if (left->rows.count && flush(self, context, left, out))
            return context->error->code;
    }
    return SDBS_END;
}

static void sorter_close(sdbs_cursor *cursor) {
    sorter *self = (sorter *)cursor;
    sdbs_feed_close(&self->input);
    sdbs_block_free(&self->row);
    for (int64_t i = 0; i < self->count; i++)
        sdbs_block_free(&self->buckets[i].rows);
    free(self->buckets);
    free(self);
}

const sdbs_op sdbs_bucket_op = {
    .name = "bucket",
    .arity = SDBS_ONE_INPUT,
    .parameters = (const sdbs_parameter[]){SDBS_PARAMETER(INTEGER, sdbs_budget, max_tokens),
                                           SDBS_PARAMETER(INTEGER, sdbs_budget, max_rows),
                                           SDBS_PARAMETER(INTEGER, sdbs_budget, multiple),
                                           SDBS_PARAMETER(SEED, bucket, seed),
                                           SDBS_PARAMETER(OBJECT, bucket, tidy),
                                           SDBS_PARAMETER(OBJECT, bucket, pads),
                                           SDBS_PARAMETER(FLAG, bucket, streams),
                                           SDBS_PARAMETER(FLAG, bucket, measures),
                                           SDBS_PARAMETER(MEMORY, bucket, lengths),
                                           SDBS_PARAMETER(MEMORY, bucket, plan),
                                           {0}},
    .size = sizeof(bucket),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &(const sdbs_cursor_type){sizeof(sorter), sorter_next, sorter_close},
    .move_shard = sdbs_shard_stays,
};
