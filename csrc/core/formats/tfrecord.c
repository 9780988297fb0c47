#include "core/formats/framer.h"

#include <inttypes.h>

#include "core/base/crc32c.h"

#define LENGTH_BYTES ((size_t)8)

static bool is_intact(sdbs_bytes data, const uint8_t *masked_checksum) {
    uint32_t crc = sdbs_crc32c(0, data.data, data.size);
    return (crc >> 15U | crc << 17U) + 0xa282ead8U == sdbs_little_endian_32(masked_checksum);
}

sdbs_code sdbs_tfrecord_length(const uint8_t *header, size_t limit, bool is_first, size_t *length,
                               sdbs_error *error) {
    uint64_t stated = sdbs_little_endian_64(header);
    *length = stated;
    if (!is_intact((sdbs_bytes){header, LENGTH_BYTES}, header + LENGTH_BYTES))
        return sdbs_fail(error, SDBS_CORRUPT, "the record's length fails its checksum%s",
                         is_first ? ": the file is not a TFRecord, or it needs compression=" : "");
    if (stated > limit)
        return sdbs_fail(error, SDBS_CORRUPT,
                         "the record has %" PRIu64 " bytes, over the limit of %zu", stated, limit);
    return SDBS_OK;
}

sdbs_code sdbs_tfrecord_check(sdbs_bytes data, const uint8_t *trailer, sdbs_error *error) {
    return is_intact(data, trailer)
               ? SDBS_OK
               : sdbs_fail(error, SDBS_CORRUPT, "the record's data fails its checksum");
}

static sdbs_code wait_for_more(const sdbs_framer *framer, sdbs_code code, sdbs_error *error) {
    if (code != SDBS_END || !framer->ended || framer->held_size == 0)
        return code;
    return sdbs_fail(error, SDBS_CORRUPT, "the file is cut off %zu bytes into a record",
                     framer->held_size);
}

sdbs_code sdbs_next_tfrecord(sdbs_framer *framer, sdbs_bytes *record, sdbs_error *error) {
    const uint8_t *start;
    size_t length;
    sdbs_code code = sdbs_framer_peek(framer, SDBS_TFRECORD_HEADER, &start, error);
    if (code)
        return wait_for_more(framer, code, error);
    if (sdbs_tfrecord_length(start, framer->limit, framer->count == 0, &length, error))
        return error->code;

    size_t size = SDBS_TFRECORD_HEADER + length + SDBS_TFRECORD_TRAILER;
    if ((code = sdbs_framer_peek(framer, size, &start, error)))
        return wait_for_more(framer, code, error);
    *record = (sdbs_bytes){start + SDBS_TFRECORD_HEADER, length};
    if (sdbs_tfrecord_check(*record, record->data + length, error))
        return error->code;
    sdbs_framer_pass(framer, size);
    framer->count++;
    return SDBS_OK;
}
