#include "core/formats/framer.h"

#include <inttypes.h>

#include "core/base/crc32c.h"

#define LENGTH_BYTES ((size_t)8)
#define CHECKSUM_BYTES ((size_t)4)
#define HEADER_BYTES (LENGTH_BYTES + CHECKSUM_BYTES)

/* Whether the bytes match the masked checksum that follows them. */
static bool is_intact(const uint8_t *data, size_t size) {
    uint32_t crc = sdbs_crc32c(0, data, size);
    return (crc >> 15U | crc << 17U) + 0xa282ead8U == sdbs_little_endian_32(data + size);
}

/* Points `*start` at the record's first `size` bytes, in one piece, or gives SDBS_END. */
static sdbs_code peek(sdbs_framer *framer, size_t size, const uint8_t **start, sdbs_error *error) {
    size_t available = framer->block.size;
    if (framer->held_size == 0 && size <= available) {
        *start = framer->block.data;
        return SDBS_OK;
    }
    size_t missing = size > framer->held_size ? size - framer->held_size : 0;
    sdbs_code code = sdbs_framer_hold(framer, missing < available ? missing : available, error);
    *start = framer->held;
    return code == SDBS_OK && missing > available ? SDBS_END : code;
}

static sdbs_code wait_for_more(const sdbs_framer *framer, sdbs_code code, sdbs_error *error) {
    if (code != SDBS_END || !framer->ended || framer->held_size == 0)
        return code;
    return sdbs_fail(error, SDBS_CORRUPT, "the file is cut off %zu bytes into a record",
                     framer->held_size);
}

sdbs_code sdbs_next_tfrecord(sdbs_framer *framer, sdbs_bytes *record, sdbs_error *error) {
    const uint8_t *start;
    sdbs_code code = peek(framer, HEADER_BYTES, &start, error);
    if (code)
        return wait_for_more(framer, code, error);
    if (!is_intact(start, LENGTH_BYTES))
        return sdbs_fail(error, SDBS_CORRUPT, "the record's length fails its checksum%s",
                         framer->count ? ""
                                       : ": the file is not a TFRecord, or it needs compression=");
    uint64_t length = sdbs_little_endian_64(start);
    if (length > framer->limit)
        return sdbs_fail(error, SDBS_CORRUPT,
                         "the record has %" PRIu64 " bytes, over the limit of %zu", length,
                         framer->limit);

    size_t size = HEADER_BYTES + length + CHECKSUM_BYTES;
    if ((code = peek(framer, size, &start, error)))
        return wait_for_more(framer, code, error);
    if (!is_intact(start + HEADER_BYTES, length))
        return sdbs_fail(error, SDBS_CORRUPT, "the record's data fails its checksum");
    *record = (sdbs_bytes){start + HEADER_BYTES, length};
    if (framer->held_size == 0)
        sdbs_bytes_take(&framer->block, size);
    framer->held_size = 0;
    framer->count++;
    framer->offset += (int64_t)size;
    return SDBS_OK;
}
