#include "core/cache/rows.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/codec/leaves.h"
#include "core/rows/copy.h"

/* Past so many forms, the host collates rows of new ones. */
#define MOST_KNOWN_FORMS 64

/* What rows of one form look like. Its lists are taken to hold integers. */
typedef struct sdbs_known_form {
    struct sdbs_known_form *next;
    sdbs_span form;      /* lies in the store */
    sdbs_layout *layout; /* NULL if some leaf has no column type */
    sdbs_leaf leaves[];
} known_form;

/* A place is its record's distance from `rows`, since records lie in several mappings. */
static int64_t place_of(const sdbs_stored_rows *rows, const char *record) {
    return (int64_t)((uintptr_t)record - (uintptr_t)rows);
}

static const char *record_at(const sdbs_stored_rows *rows, int64_t place) {
    return (const char *)((uintptr_t)rows + (uintptr_t)place);
}

static sdbs_type type_of(const sdbs_leaf *leaf, bool floats) {
    sdbs_type type = sdbs_numbers_type(leaf->kind, leaf->item_bytes, leaf->axes);
    switch (leaf->tag) {
    case SDBS_TAG_NONE:
    case SDBS_TAG_BYTES:
        return SDBS_BYTES_TYPE;
    case SDBS_TAG_STR:
        type = SDBS_TEXT_TYPE;
        break;
    case SDBS_TAG_LIST:
        type = sdbs_numbers_type(floats ? 'f' : 'i', 8, 1);
        break;
    case SDBS_TAG_ARRAY:
    case SDBS_TAG_SCALAR:
        type.appearance =
            leaf->tag == SDBS_TAG_ARRAY && !leaf->axes ? SDBS_AS_ARRAY : SDBS_AS_USUAL;
        return type;
    case SDBS_TAG_TENSOR:
        type.appearance = SDBS_AS_TENSOR;
        return type;
    default:
        break;
    }
    type.appearance = SDBS_AS_PYTHON;
    return type;
}

/* `outline` with the types of `leaves`. `floats` says which lists hold floats, and may be NULL. */
static sdbs_layout *typed(sdbs_layout *outline, const sdbs_leaf *leaves, const bool *floats) {
    sdbs_layout *layout = sdbs_layout_new();
    sdbs_layout_add_copy(layout, (sdbs_name){0}, outline, 0, NULL);
    for (int i = 0; layout && i < layout->column_count; i++)
        layout->types[i] = type_of(&leaves[i], floats && floats[i]);
    return sdbs_layout_finish(layout);
}

/* A damaged form could name a number that does not exist, such as a float of 3 bytes. */
static bool are_real_types(const sdbs_leaf *leaves, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int bytes = leaves[i].item_bytes, kind = (unsigned char)leaves[i].kind;
        int least = kind == 'c'   ? 8
                    : kind == 'f' ? 2
                                  : 1,
            most = kind == 'c'   ? 16
                   : kind == 'b' ? 1
                                 : 8;
        if (kind && (bytes < least || bytes > most || __builtin_popcount((unsigned)bytes) != 1))
            return false;
    }
    return true;
}

static sdbs_code learn_form(sdbs_stored_rows *rows, const char *record, sdbs_span form,
                            const known_form **out, sdbs_error *error) {
    known_form *new = calloc(1, sizeof *new + (size_t)form.size * sizeof(sdbs_leaf));
    if (!new)
        return sdbs_fail_memory(error);
    new->form = form;
    int64_t count = sdbs_form_leaves(form, new->leaves);
    sdbs_layout *outline = NULL;
    sdbs_code code = SDBS_OK;
    if (count > 0 && are_real_types(new->leaves, count)) {
        sdbs_host_enter();
        code = rows->functions->outline(rows, record, &outline, error);
    }
    if (outline && outline->column_count == count &&
        !(new->layout = typed(outline, new->leaves, NULL)))
        code = sdbs_fail_memory(error);
    sdbs_layout_release(outline);
    if (code) {
        free(new);
        return code;
    }
    new->next = rows->forms;
    while (!atomic_compare_exchange_weak(&rows->forms, &new->next, new))
        continue;
    *out = new;
    return SDBS_OK;
}

/* Leaves `*out` NULL if rows of the record's form cannot have columns. */
static sdbs_code find_form(sdbs_stored_rows *rows, const char *record, sdbs_span form,
                           const known_form **out, sdbs_error *error) {
    const known_form *known = rows->forms;
    int count = 0;
    for (; known && !sdbs_span_equal(known->form, form); known = known->next)
        count++;
    sdbs_code code = known || count >= MOST_KNOWN_FORMS
                         ? SDBS_OK
                         : learn_form(rows, record, form, &known, error);
    *out = known && known->layout ? known : NULL;
    return code;
}

/* Points the columns at where the model's record has its values. Leaves `*table` NULL unless all of
 * them are numbers. */
static sdbs_code make_fixed(sdbs_stored_rows *rows, const char *record, sdbs_table **table,
                            sdbs_error *error) {
    sdbs_encoded row;
    const known_form *form;
    sdbs_record_read(record, rows->store->model, &row);
    sdbs_code code = find_form(rows, record, row.form, &form, error);
    if (!form)
        return code;
    sdbs_table *fixed = sdbs_table_new(form->layout);
    bool made = fixed != NULL, fits = true;
    for (int i = 0; made && fits && i < form->layout->column_count; i++) {
        int64_t shape[SDBS_MAX_AXES];
        sdbs_leaf_bytes found;
        fits = form->leaves[i].kind && sdbs_leaf_read(&form->leaves[i], &row, shape, &found);
        made = !fits ||
               sdbs_table_set_fixed(fixed, i, (char *)record_at(rows, found.data - record), shape);
        fixed->columns[i].row_stride = 1;
    }
    if (made && fits) {
        fixed->lasting = true;
        sdbs_table_finish(fixed);
        *table = fixed;
    } else {
        sdbs_table_release(fixed);
    }
    return made ? SDBS_OK : sdbs_fail_memory(error);
}

static sdbs_code examine(sdbs_stored_rows *rows, const char *record, sdbs_error *error) {
    sdbs_table *made = NULL, *none = NULL;
    sdbs_code code = make_fixed(rows, record, &made, error);
    if (code)
        return code;
    /* Another thread may have come first. */
    if (atomic_compare_exchange_strong(&rows->fixed, &none, made ? made : rows->packed))
        rows->fixed_bytes = sdbs_prefix_of(record).bytes;
    else
        sdbs_table_release(made);
    return SDBS_OK;
}

sdbs_code sdbs_stored_rows_place(sdbs_stored_rows *rows, const char *const *records, int64_t count,
                                 sdbs_row *out, int64_t *holes, sdbs_error *error) {
    for (int64_t i = 0; i < count && !rows->fixed; i++) {
        if (records[i] && sdbs_record_is_like_model(records[i]) && examine(rows, records[i], error))
            return error->code;
    }
    uint32_t fixed_bytes = rows->fixed_bytes; /* 0, which no record has, until `fixed` is set */
    sdbs_table *tables[] = {rows->packed, rows->fixed};
    int64_t missing = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *record = records[i];
        if (!record) {
            out[i] = (sdbs_row){0};
            missing++;
            continue;
        }
        bool fixed =
            sdbs_prefix_of(record).bytes == fixed_bytes && sdbs_record_is_like_model(record);
        out[i] =
            (sdbs_row){tables[fixed], {.at = place_of(rows, record)}, sdbs_record_origin(record)};
    }
    *holes = missing;
    return SDBS_OK;
}

bool sdbs_stored_rows_place_regular(sdbs_stored_rows *rows, const int64_t *positions, int64_t count,
                                    const char **records, sdbs_row *out) {
    int64_t fixed_bytes = rows->fixed_bytes;
    if (!fixed_bytes || fixed_bytes != rows->store->regular_bytes ||
        !sdbs_store_find_regular(rows->store, positions, count, records))
        return false;
    sdbs_table *table = rows->fixed;
    for (int64_t i = 0; i < count; i++)
        out[i] = (sdbs_row){table, {.at = place_of(rows, records[i])}, (uint64_t)positions[i]};
    return true;
}

/* Records of one form on their way into a table. */
typedef struct unpacking {
    const known_form *form;
    int columns;
    int64_t capacity;
    int64_t count;
    sdbs_keeper keeper;
    sdbs_cell *cells; /* column after column */
    int64_t *next_shape;
    /* For each column: whether its lists have held floats, and whether integers. */
    bool *floats, *integers;
} unpacking;

static bool begin_unpacking(unpacking *self, const known_form *form, int64_t capacity) {
    int columns = form->layout->column_count;
    int64_t axes = 0;
    for (int i = 0; i < columns; i++)
        axes += form->leaves[i].axes;
    *self = (unpacking){form, columns, .capacity = capacity};
    self->cells = sdbs_keep_memory(&self->keeper, capacity * columns, sizeof *self->cells);
    self->next_shape = sdbs_keep_memory(&self->keeper, capacity * axes, sizeof(int64_t));
    self->floats = sdbs_keep_memory(&self->keeper, 2L * columns, sizeof(bool));
    if (!self->cells || !self->next_shape || !self->floats)
        return false;
    memset(self->floats, 0, 2 * (size_t)columns * sizeof(bool));
    self->integers = self->floats + columns;
    return true;
}

/* False if the record does not fit: a list of other things than the lists before it, say. */
static bool add_record(unpacking *self, sdbs_encoded *row) {
    int64_t *shape = self->next_shape;
    for (int i = 0; i < self->columns; i++) {
        const sdbs_leaf *leaf = &self->form->leaves[i];
        sdbs_leaf_bytes found;
        if (!sdbs_leaf_read(leaf, row, shape, &found))
            return false;
        sdbs_cell cell = {leaf->tag == SDBS_TAG_NONE ? NULL : found.data, leaf->axes ? shape[0] : 1,
                          .inner = shape + 1};
        shape += leaf->axes;
        if (leaf->tag == SDBS_TAG_LIST && cell.length) {
            bool floats = found.packing == SDBS_PACKING_FLOATS;
            if ((floats ? self->integers : self->floats)[i])
                return false;
            (floats ? self->floats : self->integers)[i] = true;
            cell.narrow_bytes = found.packing < 8 ? found.packing : 0;
        }
        self->cells[i * self->capacity + self->count] = cell;
    }
    self->next_shape = shape;
    self->count++;
    return true;
}

/* NULL if out of memory. */
static sdbs_table *end_unpacking(unpacking *self) {
    sdbs_layout *layout = memchr(self->floats, true, (size_t)self->columns)
                              ? typed(self->form->layout, self->form->leaves, self->floats)
                              : sdbs_layout_retain(self->form->layout);
    sdbs_table *table = sdbs_table_new(layout);
    sdbs_layout_release(layout);
    if (!table)
        return NULL;
    table->keeper = self->keeper;
    self->keeper = (sdbs_keeper){0};
    for (int i = 0; i < self->columns; i++)
        table->columns[i] =
            (sdbs_column){.storage = SDBS_CELLS, .cells = self->cells + i * self->capacity};
    sdbs_table_finish(table);
    return table;
}

/* Unpacks the records that have the first one's form. The first row is in `packed`. */
static sdbs_code unpack(sdbs_table *packed, sdbs_row *rows, int64_t count, sdbs_error *error) {
    sdbs_stored_rows *stored = packed->packing->owner;
    const sdbs_model *model = stored->store->model;
    sdbs_encoded row;
    const known_form *form;
    sdbs_record_read(record_at(stored, rows->at), model, &row);
    sdbs_code code = find_form(stored, record_at(stored, rows->at), row.form, &form, error);
    if (!form)
        return code;
    int64_t capacity = 0;
    for (int64_t i = 0; i < count; i++)
        capacity += rows[i].table == packed;
    unpacking self;
    sdbs_row **moved = begin_unpacking(&self, form, capacity)
                           ? sdbs_keep_memory(&self.keeper, capacity, sizeof *moved)
                           : NULL;
    for (int64_t i = 0; moved && i < count; i++) {
        if (rows[i].table == packed &&
            sdbs_record_read(record_at(stored, rows[i].at), model, &row) &&
            sdbs_span_equal(row.form, form->form) && add_record(&self, &row))
            moved[self.count - 1] = &rows[i];
    }
    sdbs_table *table = moved ? end_unpacking(&self) : NULL;
    sdbs_keeper_free(&self.keeper);
    if (!table)
        return sdbs_fail_memory(error);
    sdbs_table_retain(table, self.count);
    for (int64_t i = 0; i < self.count; i++)
        *moved[i] = (sdbs_row){table, {.at = i}, moved[i]->origin};
    sdbs_table_release(table);
    return SDBS_OK;
}

static sdbs_code box(const sdbs_row *row, void **handle, sdbs_error *error) {
    sdbs_stored_rows *stored = row->table->packing->owner;
    return stored->functions->decode(stored, record_at(stored, row->at), handle, error);
}

bool sdbs_stored_rows_init(sdbs_stored_rows *rows, sdbs_store *store,
                           const sdbs_record_functions *functions) {
    rows->store = store;
    rows->functions = functions;
    rows->packing = (sdbs_packing){unpack, box, rows};
    if (!(rows->packed = calloc(1, sizeof *rows->packed)))
        return false;
    rows->packed->packing = &rows->packing;
    rows->packed->lasting = true;
    return true;
}

void sdbs_stored_rows_free(sdbs_stored_rows *rows) {
    if (rows->fixed != rows->packed)
        sdbs_table_release(rows->fixed);
    free(rows->packed);
    for (known_form *form = rows->forms, *next; form; form = next) {
        next = form->next;
        sdbs_layout_release(form->layout);
        free(form);
    }
}
