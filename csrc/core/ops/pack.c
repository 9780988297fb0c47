/* Packs documents into rows of one length. With a plan it is indexed, and without one a stream. */
#include "core/base/host.h"
#include "core/run/calls.h"
#include "core/run/cursor.h"
#include "core/run/eval.h"
#include "core/sequences/cuts.h"
#include "core/sequences/fit.h"
#include "core/sequences/lengths.h"
#include "core/sequences/packing.h"
#include "core/sequences/token_files.h"

/* Bounds the documents in hand, and keeps a row in the processor's cache until it is used. */
#define TOKENS_AT_ONCE (INT64_C(1) << 16)
#define CELLS_AT_ONCE 256

typedef struct pack {
    sdbs_packer packer;
    bool streams;
    bool measures; /* see lengths.h */
    sdbs_memory plan;
    sdbs_cuts cuts;
    sdbs_fit fit;
    sdbs_table *lengths;
} pack;

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){.randomness = SDBS_NOT_RANDOM,
                         .origins = SDBS_MAKES_ORIGINS,
                         .effort = SDBS_MOVES_ROWS,
                         .role = SDBS_GROUPS_ROWS};
}

static sdbs_code open_plan(sdbs_stage *stage, sdbs_error *error) {
    pack *self = stage->own;
    bool whole = self->packer.whole;
    int64_t words = self->plan.bytes / 8;
    if (whole ? sdbs_fit_open(&self->fit, self->plan.data, words, error)
              : sdbs_cuts_open(&self->cuts, self->plan.data, words, error))
        return error->code;
    if ((whole ? self->fit.size.documents : self->cuts.size.documents) != stage->length ||
        (whole && self->fit.size.length != self->packer.length))
        return sdbs_fail_plan(error);
    stage->length =
        whole ? self->fit.size.rows : sdbs_divide_up(self->cuts.size.tokens, self->packer.length);
    return SDBS_OK;
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    pack *self = stage->own;
    if (self->packer.length < 1 || self->packer.length > SDBS_MAX_PACK_LENGTH)
        return sdbs_fail(error, SDBS_INVALID, "the length of %s is out of range", stage->name);
    if (sdbs_answers_init(&self->packer.forms, stage, error))
        return error->code;
    if (self->measures)
        return sdbs_lengths_table(stage, &self->lengths, error);
    stage->row_bytes = self->packer.length * 8;
    if (self->streams)
        stage->indexed = stage->counted = false;
    return self->streams || stage->unsized ? SDBS_OK : open_plan(stage, error);
}

static sdbs_code document_length(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                                 int64_t position, int64_t *length) {
    sdbs_document document = {0};
    sdbs_code code = sdbs_document_admit(context, stage, row, position, &document);
    *length = document.length;
    return code;
}

/* The largest corpora are files of tokens, whose documents can be measured without making rows. */
static sdbs_code measure_files(sdbs_context *context, const pack *self,
                               const sdbs_token_files *files, const int64_t *positions,
                               int64_t count, sdbs_block *out) {
    sdbs_host_leave();
    sdbs_code code = sdbs_block_reserve(out, count, context->error);
    for (int64_t first = 0; first < count && !code; first += CELLS_AT_ONCE) {
        sdbs_cell cells[CELLS_AT_ONCE];
        int64_t found = sdbs_min(CELLS_AT_ONCE, count - first);
        code = sdbs_token_files_find(files, positions + first, &found, cells, context->error);
        if (self->packer.separates)
            sdbs_token_files_add_separators(files, self->packer.separator, cells, found);
        for (int64_t i = 0; i < found; i++)
            out->rows[out->count++] = (sdbs_row){self->lengths, {.at = cells[i].length}, 0};
        code = code ? code : sdbs_context_check(context);
    }
    return code;
}

/* Lists the rows' pieces, and the documents that they need. */
static sdbs_code look_up(const pack *self, const int64_t *positions, int64_t count,
                         sdbs_packing_list *list, sdbs_error *error) {
    if (!self->packer.whole)
        sdbs_cuts_prefetch(&self->cuts, self->packer.length, positions, count);
    for (int64_t i = 0; i < count; i++) {
        if (self->packer.whole ? sdbs_fit_row(&self->fit, positions[i], &list->pieces, error)
                               : sdbs_cuts_row(&self->cuts, self->packer.length, positions[i],
                                               &list->pieces, error))
            return error->code;
        if (list->pieces.count == (i ? list->ends.data[i - 1] : 0))
            return sdbs_fail_plan(error);
        if (!sdbs_words_append(&list->ends, &list->pieces.count, sizeof list->pieces.count))
            return sdbs_fail_memory(error);
    }
    sdbs_words *documents = &list->positions;
    documents->count = 0;
    for (int64_t i = 0; i < list->pieces.count; i++) {
        int64_t *document = &list->pieces.items[i].document;
        if ((!i || *document != documents->data[documents->count - 1]) &&
            !sdbs_words_append(documents, document, sizeof *document))
            return sdbs_fail_memory(error);
        *document = documents->count - 1;
    }
    return SDBS_OK;
}

static sdbs_code eval_some(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                           const int64_t *positions, int64_t count, sdbs_packing_list *list,
                           sdbs_block *out) {
    if (look_up(stage->own, positions, count, list, context->error))
        return context->error->code;
    sdbs_code upstream = sdbs_eval_copy(context, stage->inputs[0], epoch_key, list->positions.data,
                                        list->positions.count, &list->rows);
    sdbs_code unread = sdbs_tabulate(context, &list->rows, 0);
    /* After a failure, the rows whose documents all came before it are still made. */
    sdbs_words *ends = &list->ends;
    while (ends->count &&
           list->pieces.items[ends->data[ends->count - 1] - 1].document >= list->rows.count)
        ends->count--;
    sdbs_code code = sdbs_pack_rows(context, stage, list, out);
    sdbs_block_truncate(&list->rows, 0);
    return code ? code : unread ? unread : upstream;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    const pack *self = stage->own;
    const sdbs_token_files *files = self->measures ? sdbs_token_files_of(stage->inputs[0]) : NULL;
    if (files)
        return measure_files(context, self, files, positions, count, out);
    if (self->measures)
        return sdbs_eval_lengths(context, stage, epoch_key, positions, count, document_length,
                                 self->lengths, out);
    sdbs_packing_list list = {0};
    sdbs_code code = SDBS_OK;
    int64_t step = sdbs_max(1, TOKENS_AT_ONCE / self->packer.length);
    for (int64_t first = 0; first < count && !code; first += step) {
        code = first ? sdbs_context_check(context) : SDBS_OK;
        code = code ? code
                    : eval_some(context, stage, epoch_key, positions + first,
                                sdbs_min(step, count - first), &list, out);
    }
    sdbs_packing_list_free(&list);
    return code;
}

const sdbs_op sdbs_pack_op = {
    .name = "pack",
    .arity = SDBS_ONE_INPUT,
    .parameters = (const sdbs_parameter[]){SDBS_PARAMETER(INTEGER, sdbs_packer, length),
                                           SDBS_PARAMETER(FLAG, sdbs_packer, whole),
                                           SDBS_PARAMETER(FLAG, sdbs_packer, separates),
                                           SDBS_PARAMETER(INTEGER, sdbs_packer, separator),
                                           SDBS_PARAMETER(FLAG, sdbs_packer, adds_labels),
                                           SDBS_PARAMETER(OBJECT, sdbs_packer, tidy),
                                           SDBS_PARAMETER(OBJECT, sdbs_packer, describe),
                                           SDBS_PARAMETER(FLAG, pack, streams),
                                           SDBS_PARAMETER(FLAG, pack, measures),
                                           SDBS_PARAMETER(MEMORY, pack, plan),
                                           {0}},
    .size = sizeof(pack),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_pack_cursor,
    .move_shard = sdbs_shard_stays,
};
