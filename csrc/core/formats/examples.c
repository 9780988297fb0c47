#include "core/formats/examples.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/crc32c.h"
#include "core/base/numbers.h"

#define FEWEST_SLOTS 16
#define LONGEST_NAME_SHOWN 200

static int compare_names(sdbs_bytes one, sdbs_bytes other) {
    int order = memcmp(one.data, other.data, one.size < other.size ? one.size : other.size);
    return order ? order : (one.size > other.size) - (one.size < other.size);
}

static int compare_columns(const void *one, const void *other) {
    return compare_names(((const sdbs_example_column *)one)->name,
                         ((const sdbs_example_column *)other)->name);
}

static size_t *find_slot(const sdbs_examples *examples, sdbs_bytes name) {
    size_t at = sdbs_below(sdbs_mix(sdbs_crc32c(0, name.data, name.size)), examples->slot_count);
    while (examples->slots[at] &&
           compare_names(examples->columns[examples->slots[at] - 1].name, name) != 0)
        at = (at + 1) % examples->slot_count;
    return &examples->slots[at];
}

/* There is room for half as many columns as slots. */
static bool grow(sdbs_examples *examples) {
    size_t slot_count = examples->slot_count ? 4 * examples->slot_count : FEWEST_SLOTS;
    sdbs_example_column *columns = realloc(examples->columns, slot_count / 2 * sizeof *columns);
    if (!columns)
        return false;
    examples->columns = columns;
    size_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    free(examples->slots);
    examples->slots = slots;
    examples->slot_count = slot_count;
    for (size_t i = 0; i < examples->column_count; i++)
        *find_slot(examples, columns[i].name) = i + 1;
    return true;
}

/* Adds the column if it is new. NULL if out of memory. */
static sdbs_example_column *column_named(sdbs_examples *examples, sdbs_bytes name) {
    if (examples->column_count == examples->slot_count / 2 && !grow(examples))
        return NULL;
    size_t *slot = find_slot(examples, name);
    if (*slot == 0) {
        sdbs_example_cell *cells = calloc(examples->record_count + 1, sizeof *cells);
        if (!cells)
            return NULL;
        examples->columns[examples->column_count] =
            (sdbs_example_column){.name = name, .cells = cells};
        *slot = ++examples->column_count;
    }
    return &examples->columns[*slot - 1];
}

sdbs_code sdbs_examples_make_dense(sdbs_examples *examples, sdbs_bytes name, size_t count,
                                   sdbs_error *error) {
    sdbs_example_column *column = column_named(examples, name);
    if (!column)
        return sdbs_fail_memory(error);
    column->dense = true;
    column->dense_count = count;
    return SDBS_OK;
}

typedef struct record_name {
    char text[48];
} record_name;

static record_name name_record(const sdbs_examples *examples, size_t record) {
    record_name name = {"the record"};
    if (examples->record_count > 1)
        (void)snprintf(name.text, sizeof name.text, "record %zu of the batch", record);
    return name;
}

static sdbs_code fail_damaged(const sdbs_examples *examples, size_t record, const uint8_t *damage,
                              sdbs_error *error) {
    record_name name = name_record(examples, record);
    return sdbs_fail(error, SDBS_CORRUPT,
                     "%s is not a tf.train.Example: byte %td starts a bad field", name.text,
                     damage - examples->records[record].data);
}

static sdbs_code find_features(sdbs_examples *examples, size_t record, sdbs_error *error) {
    sdbs_feature_reader reader = {.example = examples->records[record]};
    sdbs_bytes name;
    sdbs_feature feature;
    sdbs_code code;
    while ((code = sdbs_next_feature(&reader, &name, &feature)) == SDBS_OK) {
        sdbs_example_column *column = column_named(examples, name);
        if (!column)
            return sdbs_fail_memory(error);
        column->cells[record].feature = feature;
    }
    return code == SDBS_END ? SDBS_OK : fail_damaged(examples, record, reader.damage, error);
}

static sdbs_code check_fit(const sdbs_examples *examples, sdbs_example_column *column,
                           size_t record, sdbs_error *error) {
    static const char *const kinds[] = {"no", "bytes", "float", "int64"};
    const sdbs_feature *feature = &column->cells[record].feature;
    if (column->dense_kind == SDBS_FEATURE_EMPTY)
        column->dense_kind = feature->kind;
    bool same_kind = feature->kind == column->dense_kind || feature->kind == SDBS_FEATURE_EMPTY;
    if (same_kind && feature->count == column->dense_count)
        return SDBS_OK;
    record_name where = name_record(examples, record);
    int shown = (int)sdbs_min((int64_t)column->name.size, LONGEST_NAME_SHOWN);
    const char *name = (const char *)column->name.data;
    if (!same_kind)
        return sdbs_fail(error, SDBS_INVALID,
                         "feature '%.*s' has %s values in %s, but %s values in those before it",
                         shown, name, kinds[feature->kind], where.text, kinds[column->dense_kind]);
    if (!feature->entry.data)
        return sdbs_fail(error, SDBS_INVALID, "feature '%.*s' is in shapes=, but not in %s", shown,
                         name, where.text);
    return sdbs_fail(error, SDBS_INVALID,
                     "feature '%.*s' has length %zu in %s, but its shape needs %zu%s", shown, name,
                     feature->count, where.text, column->dense_count,
                     feature->kind == SDBS_FEATURE_BYTES ? " (a bytes value counts as one)" : "");
}

static sdbs_code fill_column(const sdbs_examples *examples, sdbs_example_column *column,
                             sdbs_error *error) {
    size_t bytes = 0;
    for (size_t i = 0; i < examples->record_count; i++) {
        if (!column->dense)
            bytes += -bytes % SDBS_ALIGNMENT;
        else if (check_fit(examples, column, i, error))
            return error->code;
        column->cells[i].offset = bytes;
        bytes += sdbs_feature_bytes(&column->cells[i].feature);
    }
    if (!(column->values = sdbs_buffer_allocate(examples->buffers, bytes)))
        return sdbs_fail_memory(error);
    for (size_t i = 0; i < examples->record_count; i++) {
        const sdbs_example_cell *cell = &column->cells[i];
        const uint8_t *damage = sdbs_feature_decode(&cell->feature, column->values + cell->offset);
        if (damage)
            return fail_damaged(examples, i, damage, error);
    }
    return SDBS_OK;
}

sdbs_code sdbs_examples_parse(sdbs_examples *examples, sdbs_error *error) {
    sdbs_code code = SDBS_OK;
    for (size_t i = 0; !code && i < examples->record_count; i++)
        code = find_features(examples, i, error);
    if (examples->column_count > 1)
        qsort(examples->columns, examples->column_count, sizeof *examples->columns,
              compare_columns);
    for (size_t i = 0; !code && i < examples->column_count; i++)
        code = fill_column(examples, &examples->columns[i], error);
    return code;
}

void sdbs_examples_free(sdbs_examples *examples) {
    for (size_t i = 0; i < examples->column_count; i++) {
        free(examples->columns[i].cells);
        sdbs_buffer_free(examples->columns[i].values);
    }
    free(examples->columns);
    free(examples->slots);
    *examples = (sdbs_examples){0};
}
