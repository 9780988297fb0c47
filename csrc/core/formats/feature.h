/* Reads the features of one serialized tf.train.Example, which is this protocol buffer:
 *
 *   Example  { 1: Features }
 *   Features { 1: repeated Entry { 1: name, 2: Feature } }
 *   Feature  { one of 1: BytesList, 2: FloatList, 3: Int64List }
 *   *List    { 1: repeated value; numbers may be packed }
 *
 * As in any protocol buffer, fields come in any order, unknown ones are skipped, a message given
 * twice is merged, and of two kinds the last counts. A known field of the wrong type is damage. */
#ifndef SDBS_FORMATS_FEATURE_H
#define SDBS_FORMATS_FEATURE_H

#include <stdbool.h>

#include "core/base/error.h"
#include "core/formats/bytes.h"

/* Numbered as the fields of Feature are. */
typedef enum sdbs_feature_kind {
    SDBS_FEATURE_EMPTY = 0,
    SDBS_FEATURE_BYTES, /* values are sdbs_bytes */
    SDBS_FEATURE_FLOAT, /* float */
    SDBS_FEATURE_INT64, /* int64_t */
} sdbs_feature_kind;

/* All zeroes is a feature with no kind. It points into the record. */
typedef struct sdbs_feature {
    sdbs_feature_kind kind;
    size_t count;
    sdbs_bytes entry;
    const uint8_t *first_list; /* lists before it were replaced by one of another kind */
} sdbs_feature;

/* Starts zeroed, but for `example`. */
typedef struct sdbs_feature_reader {
    sdbs_bytes example;
    sdbs_bytes features;
    const uint8_t *damage; /* after SDBS_CORRUPT, the field that is wrong */
} sdbs_feature_reader;

/* SDBS_OK, SDBS_END or SDBS_CORRUPT. A name may come more than once. */
sdbs_code sdbs_next_feature(sdbs_feature_reader *reader, sdbs_bytes *name, sdbs_feature *feature);

static inline size_t sdbs_feature_bytes(const sdbs_feature *feature) {
    static const size_t item_bytes[] = {0, sizeof(sdbs_bytes), sizeof(float), sizeof(int64_t)};
    return feature->count * item_bytes[feature->kind];
}

/* Writes the feature's values. Returns NULL, or else the field that is wrong. */
const uint8_t *sdbs_feature_decode(const sdbs_feature *feature, void *values);

#endif
