#include "core/formats/feature.h"

#include <string.h>

#define LONGEST_VARINT 10
#define MORE_FOLLOWS 0x80U

typedef enum wire_type { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 } wire_type;

typedef struct wire_field {
    const uint8_t *start;
    uint64_t number;
    unsigned type;
    /* The value's bytes, whatever its type: so a lone number reads as a packed list of one. */
    sdbs_bytes value;
} wire_field;

static inline bool take_varint(sdbs_bytes *input, uint64_t *value) {
    uint64_t sum = 0;
    for (size_t i = 0; i < LONGEST_VARINT && i < input->size; i++) {
        sum |= (uint64_t)(input->data[i] & ~MORE_FOLLOWS) << (7 * i);
        if (input->data[i] < MORE_FOLLOWS) {
            sdbs_bytes_take(input, i + 1);
            *value = sum;
            return true;
        }
    }
    return false;
}

static inline bool take_field(sdbs_bytes *message, wire_field *field) {
    uint64_t tag, size;
    field->start = message->data;
    if (!take_varint(message, &tag) || tag < 8 || tag > UINT32_MAX)
        return false;
    field->number = tag / 8;
    field->type = tag % 8;
    if (field->type == DELIMITED) {
        if (!take_varint(message, &size))
            return false;
    } else if (field->type == VARINT) {
        sdbs_bytes rest = *message;
        if (!take_varint(&rest, &size))
            return false;
        size = message->size - rest.size;
    } else if (field->type == FIXED_32 || field->type == FIXED_64) {
        size = field->type == FIXED_32 ? 4 : 8;
    } else {
        return false;
    }
    if (size > message->size)
        return false;
    field->value = sdbs_bytes_take(message, size);
    return true;
}

/* The next of the fields 1 to `last`, which are all delimited. */
static inline sdbs_code next_known(sdbs_bytes *message, uint64_t last, wire_field *field) {
    while (message->size) {
        if (!take_field(message, field))
            return SDBS_CORRUPT;
        if (field->number <= last)
            return field->type == DELIMITED ? SDBS_OK : SDBS_CORRUPT;
    }
    return SDBS_END;
}

/* Each of these counts the values in one field, and writes them unless `values` is NULL. */
static bool read_floats(sdbs_bytes packed, float *values, size_t *count) {
    size_t added = packed.size / sizeof(float);
    if (values) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
        memcpy(values + *count, packed.data, added * sizeof(float));
#else
        for (size_t i = 0; i < added; i++) {
            uint32_t bits = sdbs_little_endian_32(packed.data + i * sizeof bits);
            memcpy(values + *count + i, &bits, sizeof bits);
        }
#endif
    }
    *count += added;
    return packed.size % sizeof(float) == 0;
}

static bool read_integers(sdbs_bytes packed, uint64_t *values, size_t *count) {
    size_t next = *count;
    if (packed.size && packed.data[packed.size - 1] >= MORE_FOLLOWS)
        return false;
    for (size_t i = 0; !values && i < packed.size; i++)
        next += packed.data[i] < MORE_FOLLOWS;
    while (values && packed.size) {
        if (!take_varint(&packed, &values[next++]))
            return false;
    }
    *count = next;
    return true;
}

static bool read_bytes(sdbs_bytes bytes, sdbs_bytes *values, size_t *count) {
    if (values)
        values[*count] = bytes;
    ++*count;
    return true;
}

/* From here on, a function returns NULL or the field that is wrong. */
static const uint8_t *read_list(sdbs_bytes list, sdbs_feature *feature, void *values) {
    wire_field field;
    while (list.size) {
        if (!take_field(&list, &field))
            return field.start;
        if (field.number != 1)
            continue;
        bool good = field.type == DELIMITED;
        if (feature->kind == SDBS_FEATURE_BYTES)
            good = good && read_bytes(field.value, values, &feature->count);
        else if (feature->kind == SDBS_FEATURE_FLOAT)
            good = (good || field.type == FIXED_32) &&
                   read_floats(field.value, values, &feature->count);
        else
            good = (good || field.type == VARINT) &&
                   read_integers(field.value, values, &feature->count);
        if (!good)
            return field.start;
    }
    return NULL;
}

static const uint8_t *read_lists(sdbs_bytes message, sdbs_feature *feature, void *values) {
    wire_field list;
    sdbs_code code;
    while ((code = next_known(&message, SDBS_FEATURE_INT64, &list)) == SDBS_OK) {
        if (values && list.start < feature->first_list)
            continue;
        if (list.number != feature->kind) {
            feature->kind = (sdbs_feature_kind)list.number;
            feature->first_list = list.start;
            feature->count = 0;
        }
        const uint8_t *damage = read_list(list.value, feature, values);
        if (damage)
            return damage;
    }
    return code == SDBS_END ? NULL : list.start;
}

static const uint8_t *read_entry(sdbs_feature *feature, sdbs_bytes *name, void *values) {
    sdbs_bytes entry = feature->entry;
    wire_field field;
    sdbs_code code;
    *name = (sdbs_bytes){entry.data, 0};
    while ((code = next_known(&entry, 2, &field)) == SDBS_OK) {
        const uint8_t *damage;
        if (field.number == 1)
            *name = field.value;
        else if ((damage = read_lists(field.value, feature, values)))
            return damage;
    }
    return code == SDBS_END ? NULL : field.start;
}

sdbs_code sdbs_next_feature(sdbs_feature_reader *reader, sdbs_bytes *name, sdbs_feature *feature) {
    wire_field field = {0};
    sdbs_code code;
    while ((code = next_known(&reader->features, 1, &field)) == SDBS_END &&
           (code = next_known(&reader->example, 1, &field)) == SDBS_OK)
        reader->features = field.value;
    if (code) {
        reader->damage = field.start;
        return code;
    }
    *feature = (sdbs_feature){.entry = field.value};
    reader->damage = read_entry(feature, name, NULL);
    return reader->damage ? SDBS_CORRUPT : SDBS_OK;
}

const uint8_t *sdbs_feature_decode(const sdbs_feature *feature, void *values) {
    sdbs_feature decoded = *feature;
    sdbs_bytes name;
    decoded.count = 0;
    return feature->count ? read_entry(&decoded, &name, values) : NULL;
}
