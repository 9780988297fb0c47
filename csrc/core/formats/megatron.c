#include "core/formats/megatron.h"

#include <string.h>

#define HEADER_BYTES 34
#define MAGIC "MMIDIDX\0"

static inline int64_t word(const uint8_t *words, int64_t at) {
    return (int64_t)sdbs_little_endian_64(words + at * 8);
}

static inline int64_t bytes_of(const sdbs_megatron *index, int64_t sequence) {
    return (int64_t)(int32_t)sdbs_little_endian_32(index->lengths + sequence * 4) *
           index->item_bytes;
}

static sdbs_code read_dtype(sdbs_megatron *index, int code, sdbs_error *error) {
    static const int bytes[] = {0, 1, 1, 2, 4, 8, 0, 0, 2};
    if (code == 6 || code == 7)
        return sdbs_fail(error, SDBS_INVALID, "%s indexes floating-point numbers, not token ids",
                         index->path);
    if (code < 1 || code > 8)
        return sdbs_fail(error, SDBS_CORRUPT, "%s has the unknown dtype code %d", index->path,
                         code);
    index->item_bytes = bytes[code];
    index->is_signed = code != 1 && code != 8;
    return SDBS_OK;
}

static sdbs_code fail_offsets(const sdbs_megatron *index, int64_t sequence, sdbs_error *error) {
    return sdbs_fail(error, SDBS_CORRUPT,
                     "%s is damaged: the byte offsets around sequence %lld do not follow from the "
                     "lengths. Some writers overflow them past 2 GiB: write the index again",
                     index->path, (long long)sequence);
}

/* Offsets that have overflowed end too early, as if the file of tokens were too long. */
static sdbs_code check_ends(const sdbs_megatron *index, sdbs_error *error) {
    int64_t last = index->sequences - 1, end = 0;
    if (word(index->firsts, 0) != 0 || word(index->firsts, index->documents) != index->sequences)
        return sdbs_fail(error, SDBS_CORRUPT,
                         "%s is damaged: its documents span sequences %lld to %lld, and it has "
                         "%lld. A writer must end each document",
                         index->path, (long long)word(index->firsts, 0),
                         (long long)word(index->firsts, index->documents),
                         (long long)index->sequences);
    if (last >= 0 && word(index->offsets, 0) != 0)
        return fail_offsets(index, 0, error);
    if (last >= 0 &&
        (word(index->offsets, last) < 0 || bytes_of(index, last) < 0 ||
         __builtin_add_overflow(word(index->offsets, last), bytes_of(index, last), &end)))
        return fail_offsets(index, last, error);
    if (end == index->data_bytes)
        return SDBS_OK;
    return sdbs_fail(error, SDBS_CORRUPT,
                     "%s describes %lld bytes of tokens, but its .bin has %lld: %s", index->path,
                     (long long)end, (long long)index->data_bytes,
                     end > index->data_bytes
                         ? "the .bin is shorter, so it was cut off or is still being written"
                         : "they are not a pair, or the index's byte offsets have overflowed");
}

sdbs_code sdbs_megatron_open(sdbs_megatron *index, const char *path, sdbs_bytes bytes,
                             int64_t data_bytes, sdbs_error *error) {
    *index = (sdbs_megatron){.path = path, .data_bytes = data_bytes};
    if (bytes.size < HEADER_BYTES || memcmp(bytes.data, MAGIC, sizeof MAGIC) != 0)
        return sdbs_fail(error, SDBS_CORRUPT,
                         "%s is not a Megatron index: it does not begin with an MMIDIDX header",
                         path);
    const uint8_t *header = sdbs_bytes_take(&bytes, HEADER_BYTES).data;
    uint64_t version = sdbs_little_endian_64(header + 9);
    uint64_t sequences = sdbs_little_endian_64(header + 18);
    uint64_t bounds = sdbs_little_endian_64(header + 26);
    if (version != 1)
        return sdbs_fail(error, SDBS_INVALID, "%s has version %llu, and sdbs reads version 1", path,
                         (unsigned long long)version);
    if (read_dtype(index, header[17], error))
        return error->code;
    bool fits = bounds && sequences <= bytes.size / 12 && bounds <= bytes.size / 8;
    uint64_t needed = sequences * 12 + bounds * 8;
    if (!fits || (bytes.size != needed && bytes.size != needed + sequences))
        return sdbs_fail(error, SDBS_CORRUPT,
                         "%s is cut off or damaged: %zu bytes are not an index of %llu sequences "
                         "and %llu document bounds",
                         path, bytes.size + HEADER_BYTES, (unsigned long long)sequences,
                         (unsigned long long)bounds);
    index->sequences = (int64_t)sequences;
    index->documents = (int64_t)bounds - 1;
    index->lengths = bytes.data;
    index->offsets = index->lengths + sequences * 4;
    index->firsts = index->offsets + sequences * 8;
    return check_ends(index, error);
}

static inline int64_t offset_of(const sdbs_megatron *index, int64_t sequence) {
    return sequence == index->sequences ? index->data_bytes : word(index->offsets, sequence);
}

sdbs_code sdbs_megatron_find(const sdbs_megatron *index, int64_t document, int64_t *start,
                             int64_t *stop, sdbs_error *error) {
    int64_t first = word(index->firsts, document), end = word(index->firsts, document + 1);
    if (first < 0 || first > end || end > index->sequences)
        return sdbs_fail(error, SDBS_CORRUPT,
                         "%s is damaged: document %lld spans sequences %lld to %lld of %lld",
                         index->path, (long long)document, (long long)first, (long long)end,
                         (long long)index->sequences);
    int64_t at = *start = offset_of(index, first);
    if (at < 0 || at > index->data_bytes || (at & (index->item_bytes - 1)))
        return fail_offsets(index, first, error);
    for (int64_t sequence = first; sequence < end; sequence++) {
        int64_t bytes = bytes_of(index, sequence);
        if (bytes < 0 || bytes > index->data_bytes - at ||
            at + bytes != offset_of(index, sequence + 1))
            return fail_offsets(index, sequence, error);
        at += bytes;
    }
    *stop = at;
    return SDBS_OK;
}
