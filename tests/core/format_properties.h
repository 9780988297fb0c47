/* What must hold of the parsers for any bytes at all. The seeded test and the fuzzers share it. */
#ifndef SDBS_TESTS_FORMAT_PROPERTIES_H
#define SDBS_TESTS_FORMAT_PROPERTIES_H

#include <string.h>

#include "check.h"
#include "core/base/crc32c.h"
#include "core/formats/examples.h"
#include "core/formats/framer.h"

/* Small, so that inputs reach it. */
#define TEST_LIMIT 200

/* A naive reader of a whole file, which takes one record from its start. */
typedef sdbs_code model_format(sdbs_bytes *file, sdbs_bytes *record);

static inline sdbs_code model_line(sdbs_bytes *file, sdbs_bytes *line) {
    if (file->size == 0)
        return SDBS_END;
    size_t size = 0;
    while (size < file->size && file->data[size] != '\n' && file->data[size] != '\r')
        size++;
    *line = sdbs_bytes_take(file, size);
    bool crlf = file->size >= 2 && memcmp(file->data, "\r\n", 2) == 0;
    sdbs_bytes_take(file, crlf ? 2 : file->size > 0);
    return size > TEST_LIMIT ? SDBS_CORRUPT : SDBS_OK;
}

static inline uint32_t masked_crc(const uint8_t *data, size_t size) {
    uint32_t crc = sdbs_crc32c_portable(0, data, size);
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static inline sdbs_code model_tfrecord(sdbs_bytes *file, sdbs_bytes *record) {
    if (file->size < 16)
        return file->size ? SDBS_CORRUPT : SDBS_END;
    const uint8_t *header = sdbs_bytes_take(file, 12).data;
    uint64_t length = sdbs_little_endian_64(header);
    if (masked_crc(header, 8) != sdbs_little_endian_32(header + 8) || length > TEST_LIMIT ||
        length + 4 > file->size)
        return SDBS_CORRUPT;
    *record = sdbs_bytes_take(file, length);
    uint32_t checksum = sdbs_little_endian_32(sdbs_bytes_take(file, 4).data);
    return masked_crc(record->data, length) == checksum ? SDBS_OK : SDBS_CORRUPT;
}

static inline void put_checksum(uint8_t *data, size_t size) {
    uint32_t checksum = masked_crc(data, size);
    for (size_t i = 0; i < 4; i++)
        data[size + i] = (uint8_t)(checksum >> (8 * i));
}

/* Makes a TFRecord file's checksums right, since chance never would. */
static inline void repair_checksums(uint8_t *data, size_t size) {
    for (size_t at = 0; size - at >= 12;) {
        uint64_t length = sdbs_little_endian_64(data + at);
        put_checksum(data + at, 8);
        if (size - at < 16 || length > size - at - 16)
            return;
        put_checksum(data + at + 12, length);
        at += 16 + length;
    }
}

/* In memory of exactly its size, so that the sanitizer sees any stray read. */
static inline uint8_t *copy_of(sdbs_bytes span) {
    uint8_t *copy = malloc(span.size);
    CHECK(copy);
    return span.size ? memcpy(copy, span.data, span.size) : copy;
}

/* However the file is cut into blocks, the format agrees with its model. Returns how both ended. */
static inline sdbs_code check_framing(sdbs_format *next, model_format *model, sdbs_bytes file,
                                      uint64_t seed) {
    sdbs_framer framer = {.limit = TEST_LIMIT};
    sdbs_bytes unread = file, unmodelled = file, record, expected;
    sdbs_error error = {0};
    sdbs_code code = SDBS_END;
    int64_t largest_block = 1L << random_below(&seed, 11), count = 0;
    while (code == SDBS_END && !framer.ended) {
        size_t size =
            (size_t)sdbs_min(1 + random_below(&seed, largest_block), (int64_t)unread.size);
        uint8_t *block = copy_of(sdbs_bytes_take(&unread, size));
        sdbs_framer_feed(&framer, (sdbs_bytes){block, size});
        while ((code = next(&framer, &record, &error)) == SDBS_OK) {
            CHECK(model(&unmodelled, &expected) == SDBS_OK && record.size == expected.size);
            CHECK(memcmp(record.data, expected.data, record.size) == 0);
            CHECK(framer.count == ++count);
            CHECK(model == model_line || framer.offset == unmodelled.data - file.data);
        }
        free(block);
        CHECK(framer.held_capacity <= 2 * (size_t)sdbs_min(TEST_LIMIT, (int64_t)file.size));
    }
    CHECK(model(&unmodelled, &expected) == code);
    sdbs_framer_free(&framer);
    return code;
}

static inline bool same_values(const sdbs_example_column *one, size_t one_record,
                               const sdbs_example_column *other, size_t other_record) {
    const sdbs_example_cell *first = &one->cells[one_record], *second = &other->cells[other_record];
    return first->feature.kind == second->feature.kind &&
           first->feature.count == second->feature.count &&
           memcmp(one->values + first->offset, other->values + second->offset,
                  sdbs_feature_bytes(&first->feature)) == 0;
}

/* A record is refused, or gives the same values alone and in a dense batch. */
static inline sdbs_code check_example(sdbs_bytes input) {
    uint8_t *copy = copy_of(input);
    sdbs_bytes records[] = {{copy, input.size}, {copy, input.size}};
    sdbs_examples lone = {.records = records, .record_count = 1};
    sdbs_examples batch = {.records = records, .record_count = 2};
    sdbs_error error = {0};
    sdbs_code code = sdbs_examples_parse(&lone, &error);
    CHECK(code == SDBS_OK || code == SDBS_CORRUPT);
    for (size_t i = 0; !code && i < lone.column_count; i++) {
        const sdbs_example_column *column = &lone.columns[i];
        const sdbs_feature *feature = &column->cells->feature;
        CHECK(feature->count <= input.size);
        for (size_t j = 0; feature->kind == SDBS_FEATURE_BYTES && j < feature->count; j++) {
            sdbs_bytes value = ((const sdbs_bytes *)column->values)[j];
            CHECK(value.data > copy && value.data + value.size <= copy + input.size);
        }
        CHECK(!sdbs_examples_make_dense(&batch, column->name, feature->count, &error));
    }
    CHECK(sdbs_examples_parse(&batch, &error) == code && batch.column_count == lone.column_count);
    for (size_t i = 0; !code && i < lone.column_count; i++)
        CHECK(same_values(&lone.columns[i], 0, &batch.columns[i], 1));
    sdbs_examples_free(&lone);
    sdbs_examples_free(&batch);
    free(copy);
    return code;
}

#endif
