#include "core/sequences/packing.h"

#include "core/base/host.h"
#include "core/plan/keys.h"
#include "core/rows/landing.h"
#include "core/run/calls.h"

#define IGNORED_LABEL (-100)
#define PREFETCHED_BYTES 512

/* A piece, once its document has been read. */
typedef struct cut {
    const sdbs_row *row;
    const sdbs_form *form;
    int64_t position;
    int64_t start, count;
    int64_t stored; /* of `count`; the rest is the separator */
} cut;

static sdbs_code find_cut(sdbs_context *context, const sdbs_stage *stage, sdbs_packing_list *list,
                          const sdbs_piece *piece, cut *found) {
    const sdbs_packer *packer = stage->own;
    sdbs_row *row = &list->rows.rows[piece->document];
    int64_t position = list->positions.data[piece->document];
    sdbs_document document;
    if (sdbs_document_read(context, stage, row, position, &document))
        return context->error->code;
    int64_t start = piece->start == SDBS_REST ? document.length - document.length % packer->length
                                              : piece->start;
    int64_t left = document.length - start;
    if (left < piece->count || (piece->ends && left > piece->count)) {
        sdbs_fail(context->error, SDBS_INVALID,
                  "this document is not as long as when pack() planned its rows: documents must "
                  "not change, and a function before cache() must repeat itself");
        return sdbs_blame_stage(context, stage, position, NULL);
    }
    *found = (cut){row,   document.form, position,
                   start, piece->count,  sdbs_min(piece->count, document.stored - start)};
    return SDBS_OK;
}

/* Pieces lie far apart, and are too short for the processor to see them coming. */
static void prefetch(const cut *piece) {
    int column = piece->form->fields[0].source;
    sdbs_cell cell = sdbs_cell_of(piece->row, column);
    int64_t bytes =
        sdbs_integer_bytes(sdbs_stored_integer(&cell, &piece->row->table->layout->types[column]));
    for (int64_t at = 0; at < sdbs_min(piece->stored * bytes, PREFETCHED_BYTES); at += 64)
        /* NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): missing ones were refused. */
        __builtin_prefetch(cell.data + piece->start * bytes + at);
}

static sdbs_code fail_to_fit(const sdbs_packed_field *field, __int128 value, sdbs_error *error) {
    return sdbs_fail(error, SDBS_INVALID,
                     "%s has the value %s%llu, which dtype %s cannot hold: pack with a wider dtype",
                     field->name, value < 0 ? "-" : "",
                     (unsigned long long)(value < 0 ? -value : value),
                     sdbs_integer_name(field->type));
}

static sdbs_code copy_values(const sdbs_packer *packer, const sdbs_packed_field *field,
                             const cut *piece, char *to, sdbs_error *error) {
    sdbs_cell cell = sdbs_cell_of(piece->row, field->source);
    sdbs_integer type =
        sdbs_stored_integer(&cell, &piece->row->table->layout->types[field->source]);
    int64_t bytes = sdbs_integer_bytes(type);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): missing values were refused. */
    const char *from = cell.data + piece->start * bytes;
    int64_t misfit = sdbs_integers_convert(to, field->type, from, type, piece->stored);
    if (misfit >= 0)
        return fail_to_fit(field, sdbs_integer_read(type, from + misfit * bytes), error);
    if (piece->stored < piece->count) {
        __int128 value = sdbs_integer_read(type, cell.data + (cell.length - 1) * bytes);
        if (field->role == SDBS_IDS || (field->role == SDBS_LABELS && value != IGNORED_LABEL))
            value = packer->separator;
        if (!sdbs_integer_holds(field->type, value))
            return fail_to_fit(field, value, error);
        sdbs_integers_count(to + piece->stored * sdbs_integer_bytes(field->type), field->type,
                            (int64_t)value, 0, 1);
    }
    if (field->role == SDBS_LABELS && packer->adds_labels)
        sdbs_integers_count(to, field->type, IGNORED_LABEL, 0, 1);
    return SDBS_OK;
}

/* Writes one column of one row. On failure `*failed` is the piece. */
static sdbs_code write_field(const sdbs_packer *packer, int column, const cut *pieces,
                             int64_t count, char *to, const cut **failed, sdbs_error *error) {
    const sdbs_packed_field *first = &pieces->form->fields[column];
    int64_t bytes = sdbs_integer_bytes(first->type), room = packer->length;
    for (const cut *piece = pieces; piece < pieces + count; piece++) {
        if (first->role == SDBS_POSITIONS) {
            sdbs_integers_count(to, first->type, 0, 1, piece->count);
        } else if (first->role == SDBS_SEGMENTS) {
            sdbs_integers_count(to, first->type, piece - pieces + 1, 0, piece->count);
        } else if (copy_values(packer, &piece->form->fields[column], piece, to, error)) {
            *failed = piece;
            return error->code;
        }
        to += piece->count * bytes;
        room -= piece->count;
    }
    sdbs_integers_count(to, first->type, first->pad, first->role == SDBS_POSITIONS, room);
    return SDBS_OK;
}

static sdbs_table *make_table(const sdbs_stage *stage, sdbs_layout *layout, int64_t rows,
                              const sdbs_block *out) {
    const sdbs_packer *packer = stage->own;
    sdbs_table *table = sdbs_table_new(layout);
    for (int i = 0; table && i < layout->column_count; i++) {
        /* All stages that pack share the batch's room, since a mix takes rows from several. */
        if (!sdbs_table_make_room(table, i, &packer->length, rows, out, out->count, stage->op)) {
            sdbs_table_release(table);
            return NULL;
        }
    }
    if (table)
        sdbs_table_finish(table);
    return table;
}

static sdbs_code write_rows(sdbs_context *context, const sdbs_stage *stage, const cut *cuts,
                            const int64_t *ends, int64_t rows, sdbs_block *out) {
    sdbs_table *table = make_table(stage, cuts->form->layout, rows, out);
    if (!table || sdbs_block_reserve(out, rows, context->error)) {
        sdbs_table_release(table);
        return sdbs_fail_memory(context->error);
    }
    sdbs_host_leave();
    const cut *failed = NULL;
    int64_t start = sdbs_context_begin(context, stage), row = 0;
    for (int64_t i = 0; i < ends[0]; i++)
        prefetch(&cuts[i]);
    for (int64_t first = 0; row < rows; first = ends[row++]) {
        for (int64_t i = ends[row]; row + 1 < rows && i < ends[row + 1]; i++)
            prefetch(&cuts[i]);
        for (int i = 0; i < table->layout->column_count && !failed; i++)
            write_field(stage->own, i, cuts + first, ends[row] - first,
                        table->columns[i].data + row * table->columns[i].row_stride, &failed,
                        context->error);
        if (failed)
            break;
        uint64_t origin =
            sdbs_hash(sdbs_in_part(stage, 1, cuts[first].row->origin), (uint64_t)cuts[first].start);
        out->rows[out->count++] = (sdbs_row){table, {.at = row}, origin};
    }
    sdbs_context_charge(context, stage, row, start);
    sdbs_table_retain(table, row);
    sdbs_table_release(table);
    return failed ? sdbs_blame_stage(context, stage, failed->position, NULL) : SDBS_OK;
}

sdbs_code sdbs_pack_rows(sdbs_context *context, const sdbs_stage *stage, sdbs_packing_list *list,
                         sdbs_block *out) {
    int64_t rows = list->ends.count, count = rows ? list->ends.data[rows - 1] : 0, found = 0;
    list->ends.count = list->pieces.count = 0;
    if (!rows)
        return SDBS_OK;
    cut *cuts = reallocarray(NULL, (size_t)count, sizeof *cuts);
    if (!cuts)
        return sdbs_fail_memory(context->error);
    sdbs_code code = SDBS_OK;
    while (found < count &&
           !(code = find_cut(context, stage, list, &list->pieces.items[found], &cuts[found])))
        found++;
    while (rows && list->ends.data[rows - 1] > found)
        rows--;
    sdbs_code earlier = rows ? write_rows(context, stage, cuts, list->ends.data, rows, out) : code;
    free(cuts);
    return earlier ? earlier : code;
}

void sdbs_packing_list_free(sdbs_packing_list *list) {
    sdbs_block_free(&list->rows);
    sdbs_words_free(&list->positions);
    sdbs_words_free(&list->ends);
    free(list->pieces.items);
    *list = (sdbs_packing_list){0};
}
