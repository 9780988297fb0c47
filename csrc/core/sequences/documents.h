/* Reads rows as the documents that `pack` takes: one array of ids, or a mapping of such arrays.
 *
 * The host decides, once for each layout, which fields a packed row has and what pads them. It also
 * gets each row that is not plain arrays, to convert it or to say what is wrong with it. */
#ifndef SDBS_SEQUENCES_DOCUMENTS_H
#define SDBS_SEQUENCES_DOCUMENTS_H

#include "core/sequences/answers.h"
#include "core/sequences/integers.h"

/* Begins the `own` of a stage that packs. */
typedef struct sdbs_packer {
    int64_t length;
    bool whole;
    bool separates;
    int64_t separator;
    bool adds_labels;
    void *tidy;     /* element -> the same as plain arrays */
    void *describe; /* element -> a packed row of one token of padding */
    sdbs_answers forms;
    atomic_uint_least64_t signature; /* of the packed rows; 0 until the first is known */
} sdbs_packer;

typedef enum sdbs_field_role {
    SDBS_IDS,
    SDBS_LABELS,
    SDBS_OTHER_FIELD,
    SDBS_POSITIONS,
    SDBS_SEGMENTS,
} sdbs_field_role;

/* One column of a packed row. */
typedef struct sdbs_packed_field {
    const char *name;
    sdbs_field_role role;
    int source;        /* the document's column, unless it is positions or segments */
    sdbs_integer type; /* floats and booleans pass as unsigned integers of their size */
    int64_t pad;       /* and so does this */
} sdbs_packed_field;

/* How documents of one layout are packed. */
typedef struct sdbs_form {
    sdbs_answer answer;
    sdbs_layout *layout; /* of the packed rows */
    sdbs_packed_field *fields;
    int ids, mask; /* the document's columns, or -1 */
} sdbs_form;

typedef struct sdbs_document {
    const sdbs_form *form; /* NULL if it is empty */
    int64_t stored;        /* tokens in its columns */
    int64_t length;        /* one more if it gets a separator */
} sdbs_document;

/* `row` has columns, and may be replaced by one of plain arrays. `position` is for messages. */
sdbs_code sdbs_document_read(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                             int64_t position, sdbs_document *document);

/* The same, the first time that a document is met: it also checks its attention mask. */
sdbs_code sdbs_document_admit(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                              int64_t position, sdbs_document *document);

static inline sdbs_integer sdbs_stored_integer(const sdbs_cell *cell, const sdbs_type *type) {
    return sdbs_integer_of(cell->narrow_bytes ? cell->narrow_bytes : type->item_bytes,
                           type->kind == 'i');
}

#endif
