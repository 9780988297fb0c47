/* Parses a batch of tf.train.Example records into one column per feature name, without the host.
 *
 * A first walk finds and counts each feature's values; a second writes them into buffers of
 * exactly that size. So the records must not change meanwhile. */
#ifndef SDBS_FORMATS_EXAMPLES_H
#define SDBS_FORMATS_EXAMPLES_H

#include "core/base/buffers.h"
#include "core/formats/feature.h"

typedef struct sdbs_example_cell {
    sdbs_feature feature;
    size_t offset; /* of its values in the column's */
} sdbs_example_cell;

typedef struct sdbs_example_column {
    sdbs_bytes name;
    /* Every record has `dense_count` values of `dense_kind`, with no gaps between records.
     * Otherwise each record's values start on a multiple of SDBS_ALIGNMENT. */
    bool dense;
    size_t dense_count;
    sdbs_feature_kind dense_kind;
    sdbs_example_cell *cells; /* one per record; with no kind where it lacks the feature */
    char *values;             /* a buffer, which the caller may take, leaving NULL */
} sdbs_example_column;

/* Starts zeroed, but for the first three. Names and bytes values point into the records. */
typedef struct sdbs_examples {
    const sdbs_bytes *records;
    size_t record_count;
    sdbs_buffers *buffers; /* may be NULL */
    sdbs_example_column *columns;
    size_t column_count;
    size_t *slots; /* a hash table by name: 0, or a column's index plus 1 */
    size_t slot_count;
} sdbs_examples;

/* Before parsing: requires `count` values of this feature in every record. */
sdbs_code sdbs_examples_make_dense(sdbs_examples *examples, sdbs_bytes name, size_t count,
                                   sdbs_error *error);

/* Call once. Columns end up sorted by name, since writers order features as they please. */
sdbs_code sdbs_examples_parse(sdbs_examples *examples, sdbs_error *error);

void sdbs_examples_free(sdbs_examples *examples);

#endif
