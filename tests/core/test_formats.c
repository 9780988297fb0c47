#include "format_properties.h"

#define ROUNDS 4000

typedef struct bytes {
    uint8_t data[8192];
    size_t size;
} bytes;

static sdbs_bytes span_of(const bytes *from) {
    return (sdbs_bytes){from->data, from->size};
}

static void put(bytes *to, const void *data, size_t size) {
    CHECK(size <= sizeof to->data - to->size);
    memcpy(to->data + to->size, data, size);
    to->size += size;
}

static void put_random(bytes *to, size_t size, uint64_t *seed) {
    for (size_t i = 0; i < size; i++)
        put(to, &(uint8_t){(uint8_t)random_below(seed, 256)}, 1);
}

static void put_varint(bytes *to, uint64_t value) {
    for (; value >= 128; value /= 128)
        put(to, &(uint8_t){(uint8_t)(value % 128 + 128)}, 1);
    put(to, &(uint8_t){(uint8_t)value}, 1);
}

static void put_delimited(bytes *to, uint64_t number, const void *data, size_t size) {
    put_varint(to, number * 8 + 2);
    put_varint(to, size);
    put(to, data, size);
}

/* Cuts the bytes short, or changes one. */
static void harm(bytes *victim, uint64_t *seed) {
    size_t at = (size_t)random_below(seed, (int64_t)victim->size);
    if (random_below(seed, 4) == 0)
        victim->size = at;
    else
        victim->data[at] ^= (uint8_t)(1 + random_below(seed, 255));
}

static void lines_agree_with_the_model(void) {
    int refused = 0;
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        bytes file = {.size = (size_t)random_below(&seed, 600)};
        int64_t rarity = 2L << random_below(&seed, 9);
        for (size_t i = 0; i < file.size; i++)
            file.data[i] = "\n\rab"[random_below(&seed, 2) + 2 * (random_below(&seed, rarity) > 0)];
        refused += check_framing(sdbs_next_line, model_line, span_of(&file), seed) == SDBS_CORRUPT;
    }
    CHECK(refused > ROUNDS / 20 && refused < ROUNDS / 2);
}

static void the_limit_is_exact(void) {
    for (uint64_t round = 0; round < 100; round++) {
        size_t length = TEST_LIMIT + round % 2;
        sdbs_code expected = round % 2 ? SDBS_CORRUPT : SDBS_END;
        bytes file = {.data = {(uint8_t)length}, .size = length};
        CHECK(check_framing(sdbs_next_line, model_line, span_of(&file), round) == expected);
        file.size += 16;
        repair_checksums(file.data, file.size);
        CHECK(check_framing(sdbs_next_tfrecord, model_tfrecord, span_of(&file), round) == expected);
    }
}

static void tfrecords_agree_with_the_model(void) {
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        bytes file = {0};
        for (int64_t left = random_below(&seed, 6); left >= 0; left--) {
            uint8_t header[12] = {(uint8_t)random_below(&seed, round % 2 ? TEST_LIMIT : 3)};
            put(&file, header, sizeof header);
            put_random(&file, header[0] + 4U, &seed);
        }
        repair_checksums(file.data, file.size);
        size_t size = file.size;
        CHECK(check_framing(sdbs_next_tfrecord, model_tfrecord, span_of(&file), seed) == SDBS_END);
        harm(&file, &seed);
        sdbs_code code = check_framing(sdbs_next_tfrecord, model_tfrecord, span_of(&file), seed);
        CHECK(code == SDBS_CORRUPT || file.size < size);
        repair_checksums(file.data, file.size);
        check_framing(sdbs_next_tfrecord, model_tfrecord, span_of(&file), seed);
    }
}

/* Appends an Example with one random feature, and gives its numbers as they lie in memory. */
static void put_example(bytes *record, char name, bytes *numbers, uint64_t *seed) {
    bytes list = {0}, feature = {0}, entry = {0}, features = {0};
    uint64_t kind = (uint64_t)random_below(seed, 4);
    numbers->size = 0;
    for (int64_t runs = random_below(seed, 4); kind && runs; runs--) {
        bytes run = {0};
        int64_t count = random_below(seed, 4);
        for (int64_t i = 0; i < count; i++) {
            uint64_t value = sdbs_mix((*seed)++);
            value >>= random_below(seed, 64);
            if (kind == SDBS_FEATURE_INT64)
                put_varint(&run, value);
            else
                put(&run, &value, 4);
            if (kind != SDBS_FEATURE_BYTES)
                put(numbers, &value, kind == SDBS_FEATURE_INT64 ? 8 : 4);
        }
        if (count == 1 && kind != SDBS_FEATURE_BYTES) {
            put_varint(&list, kind == SDBS_FEATURE_INT64 ? 8 : 13);
            put(&list, run.data, run.size);
        } else {
            put_delimited(&list, 1, run.data, run.size);
        }
    }
    if (kind)
        put_delimited(&feature, kind, list.data, list.size);
    put_delimited(&entry, 2, feature.data, feature.size);
    put_delimited(&entry, 1, &name, 1);
    put_delimited(&features, 1, entry.data, entry.size);
    put_delimited(record, 1, features.data, features.size);
}

static void examples_give_their_numbers_back_and_survive_harm(void) {
    static bytes numbers[24];
    int refused = 0;
    for (uint64_t round = 0, seed = 0; round < ROUNDS / 4; round++) {
        bytes record = {0};
        size_t count = 1 + (size_t)random_below(&seed, 24);
        for (size_t i = count; i--;)
            put_example(&record, (char)('a' + i), &numbers[i], &seed);
        sdbs_bytes span = span_of(&record);
        sdbs_examples examples = {.records = &span, .record_count = 1};
        sdbs_error error = {0};
        CHECK(!sdbs_examples_parse(&examples, &error) && examples.column_count == count);
        for (size_t i = 0; i < count; i++) {
            const sdbs_example_column *column = &examples.columns[i];
            CHECK(column->name.size == 1 && column->name.data[0] == 'a' + i);
            CHECK(column->cells->feature.kind == SDBS_FEATURE_BYTES ||
                  sdbs_feature_bytes(&column->cells->feature) == numbers[i].size);
            CHECK(memcmp(column->values, numbers[i].data, numbers[i].size) == 0);
        }
        sdbs_examples_free(&examples);
        CHECK(check_example(span) == SDBS_OK);
        for (int harms = 0; harms < 4 && record.size; harms++) {
            harm(&record, &seed);
            refused += check_example(span_of(&record)) == SDBS_CORRUPT;
        }
    }
    CHECK(refused > ROUNDS / 2);
}

int main(void) {
    RUN(lines_agree_with_the_model);
    RUN(the_limit_is_exact);
    RUN(tfrecords_agree_with_the_model);
    RUN(examples_give_their_numbers_back_and_survive_harm);
}
