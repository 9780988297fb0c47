#include "core/sequences/documents.h"

#include <string.h>

#include "core/base/host.h"
#include "core/run/calls.h"

#define NOT_PLAIN (-1)

static int column_named(const sdbs_layout *layout, const char *name) {
    if (layout->parts[0].node == SDBS_LEAF)
        return strcmp(name, "input_ids") == 0 ? 0 : -1;
    int part = sdbs_layout_find(layout, 0, name);
    return part < 0 ? -1 : layout->parts[part].column;
}

/* The length that all its columns have, if they are arrays that lie in one piece. */
static int64_t plain_length(const sdbs_row *row) {
    const sdbs_layout *layout = row->table->layout;
    sdbs_node root = layout->parts[0].node;
    if (root == SDBS_TUPLE || layout->part_count != layout->column_count + (root == SDBS_MAPPING))
        return NOT_PLAIN;
    int64_t length = NOT_PLAIN;
    for (int i = 0; i < layout->column_count; i++) {
        const sdbs_type *type = &layout->types[i];
        if (type->content != SDBS_NUMBERS || type->axes != 1)
            return NOT_PLAIN;
        sdbs_cell cell = sdbs_cell_of(row, i);
        if (!cell.data || cell.strides || cell.swap_bytes || (i && cell.length != length))
            return NOT_PLAIN;
        length = cell.length;
    }
    return length;
}

static sdbs_code tidy(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                      int64_t position, int64_t *length) {
    const sdbs_packer *packer = stage->own;
    const sdbs_functions *functions = context->plan->functions;
    sdbs_host_enter();
    if (functions->map(stage, packer->tidy, row, position, 0, context->error) ||
        functions->tabulate(row, context->error))
        return context->error->code;
    if ((*length = plain_length(row)) != NOT_PLAIN)
        return SDBS_OK;
    sdbs_fail(context->error, SDBS_WRONG_TYPE, "pack() cannot read this element as arrays");
    return sdbs_blame_stage(context, stage, position, row);
}

static sdbs_field_role role_of(const char *name, int source) {
    if (strcmp(name, "input_ids") == 0)
        return SDBS_IDS;
    if (strcmp(name, "labels") == 0)
        return SDBS_LABELS;
    if (source >= 0)
        return SDBS_OTHER_FIELD;
    return strcmp(name, "position_ids") == 0 ? SDBS_POSITIONS : SDBS_SEGMENTS;
}

/* The host's answer is a mapping of arrays, each of which holds its field's pad value. */
static sdbs_code read_form(sdbs_form *form, const sdbs_layout *input, sdbs_error *error) {
    const sdbs_row *answer = &form->answer.row;
    const sdbs_layout *output = answer->table->layout;
    sdbs_keeper *keeper = &form->answer.keeper;
    form->layout = answer->table->layout;
    form->ids = column_named(input, "input_ids");
    form->mask = column_named(input, "attention_mask");
    if (!(form->fields = sdbs_keep_memory(keeper, output->column_count, sizeof *form->fields)))
        return sdbs_fail_memory(error);
    for (int i = 0; i < output->column_count; i++) {
        const char *name = output->parts[i + 1].key.text;
        sdbs_cell pad = sdbs_cell_of(answer, i);
        sdbs_packed_field *field = &form->fields[i];
        *field = (sdbs_packed_field){.name = name, .source = column_named(input, name)};
        field->role = role_of(name, field->source);
        if (field->role == SDBS_LABELS && field->source < 0)
            field->source = form->ids;
        field->type = sdbs_stored_integer(&pad, &output->types[i]);
        field->pad = (int64_t)sdbs_integer_read(field->type, pad.data);
    }
    return SDBS_OK;
}

static sdbs_code learn_form(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                            int64_t position, sdbs_answer **answer) {
    sdbs_packer *packer = stage->own;
    sdbs_error *error = context->error;
    if (sdbs_answer_ask(context, stage, packer->describe, row, position, sizeof(sdbs_form), answer))
        return error->code;
    sdbs_form *form = (sdbs_form *)*answer;
    sdbs_code code = context->plan->functions->tabulate(&form->answer.row, error);
    code = code ? code : read_form(form, row->table->layout, error);
    uint_least64_t first = 0;
    if (!code &&
        !atomic_compare_exchange_strong(&packer->signature, &first, form->layout->signature) &&
        first != form->layout->signature) {
        sdbs_fail(error, SDBS_INVALID, "pack() needs the same fields in every document");
        code = sdbs_blame_stage(context, stage, position, row);
    }
    if (code)
        sdbs_answer_free(*answer);
    else
        sdbs_answers_add(&packer->forms, *answer);
    return code;
}

sdbs_code sdbs_document_read(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                             int64_t position, sdbs_document *document) {
    sdbs_packer *packer = stage->own;
    int64_t length = plain_length(row);
    if (length == NOT_PLAIN && tidy(context, stage, row, position, &length))
        return context->error->code;
    *document = (sdbs_document){NULL, length, length};
    if (!length)
        return SDBS_OK;
    const sdbs_layout *layout = row->table->layout;
    sdbs_answer *answer = sdbs_answers_find(&packer->forms, layout);
    if (!answer && learn_form(context, stage, row, position, &answer))
        return context->error->code;
    document->form = (const sdbs_form *)answer;
    if (packer->separates) {
        sdbs_cell ids = sdbs_cell_of(row, document->form->ids);
        sdbs_integer type = sdbs_stored_integer(&ids, &layout->types[document->form->ids]);
        // NOLINTNEXTLINE(*NullPointerArithm): plain_length found that it is not missing
        const char *last = ids.data + (length - 1) * sdbs_integer_bytes(type);
        document->length += sdbs_integer_read(type, last) != packer->separator;
    }
    return SDBS_OK;
}

sdbs_code sdbs_document_admit(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                              int64_t position, sdbs_document *document) {
    if (sdbs_document_read(context, stage, row, position, document))
        return context->error->code;
    if (!document->form || document->form->mask < 0)
        return SDBS_OK;
    sdbs_cell mask = sdbs_cell_of(row, document->form->mask);
    const sdbs_type *type = &row->table->layout->types[document->form->mask];
    if (type->kind != 'f' &&
        sdbs_integers_are_ones(mask.data, sdbs_stored_integer(&mask, type), mask.length))
        return SDBS_OK;
    /* Tidying drops a mask of ones, and refuses any other. */
    int64_t length;
    return tidy(context, stage, row, position, &length)
               ? context->error->code
               : sdbs_document_read(context, stage, row, position, document);
}
