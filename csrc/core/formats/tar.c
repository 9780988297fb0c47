#include "core/formats/tar.h"

#include <inttypes.h>

#include "core/base/crc32c.h"
#include "core/base/grow.h"

#define BLOCK SDBS_TAR_BLOCK
/* Larger numbers are read as this one, which no file reaches, so that sums cannot overflow. */
#define VAST (INT64_C(1) << 60)

/* Where a header's fields start. */
enum {
    NAME = 0,
    SIZE = 124,
    CHECKSUM = 148,
    TYPE = 156,
    LINK = 157,
    MAGIC = 257,
    PREFIX = 345,
    SPARSE_PIECES = 386,
    SPARSE_GOES_ON = 482,
    SPARSE_SIZE = 483,
};

enum { BETWEEN, HEADER, EXTENSION, SPARSE_HEADER, SPARSE_MAP, DATA, TRAILER };

/* A name from a header of higher rank replaces one of lower. */
enum { PLAIN_NAME = 1, LONG_NAME, PAX_NAME, SPARSE_NAME };

static sdbs_code damaged(sdbs_error *error) {
    return sdbs_fail(error, SDBS_CORRUPT, "a member's header is damaged");
}

static int64_t padded(int64_t size) {
    return (size + BLOCK - 1) / BLOCK * BLOCK;
}

static int64_t with_digit(int64_t number, int base, int digit) {
    return sdbs_min(VAST, sdbs_add_capped(sdbs_multiply_capped(number, base), digit));
}

static sdbs_bytes before_nul(const uint8_t *field, size_t size) {
    const uint8_t *nul = memchr(field, 0, size);
    return (sdbs_bytes){field, nul ? (size_t)(nul - field) : size};
}

/* -1 if the text is not all digits. */
static int64_t number_in(sdbs_bytes text, int base) {
    int64_t number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] >= '0' + base)
            return -1;
        number = with_digit(number, base, text.data[i] - '0');
    }
    return number;
}

/* Octal, or big-endian after a first byte of 0x80. -1 if it is neither. */
static int64_t field_number(const uint8_t *field, size_t size) {
    if (field[0] == 0x80) {
        int64_t number = 0;
        for (size_t i = 1; i < size; i++)
            number = with_digit(number, 256, field[i]);
        return number;
    }
    sdbs_bytes text = before_nul(field, size);
    while (text.size && text.data[0] == ' ')
        sdbs_bytes_take(&text, 1);
    while (text.size && text.data[text.size - 1] == ' ')
        text.size--;
    return number_in(text, 8);
}

static bool is_zeros(sdbs_bytes bytes) {
    return !bytes.size || (!bytes.data[0] && !memcmp(bytes.data, bytes.data + 1, bytes.size - 1));
}

/* Some old writers summed signed bytes. */
static bool checksum_holds(const uint8_t *header) {
    int sum = 0, high = 0;
    for (int i = 0; i < BLOCK; i++) {
        sum += header[i];
        high += header[i] >> 7;
    }
    for (int i = CHECKSUM; i < CHECKSUM + 8; i++) {
        sum += ' ' - header[i];
        high -= header[i] >> 7;
    }
    int64_t stated = field_number(header + CHECKSUM, 8);
    return stated >= 0 && (stated == sum || stated == sum - 256 * high);
}

static sdbs_code append_text(sdbs_tar_text *text, sdbs_bytes more, sdbs_error *error) {
    if (!sdbs_grow(&text->data, &text->capacity, text->size + (int64_t)more.size + 1, 1))
        return sdbs_fail_memory(error);
    memcpy(text->data + text->size, more.data, more.size);
    text->size += (int64_t)more.size;
    return SDBS_OK;
}

static sdbs_code set_text(sdbs_tar_text *text, int rank, sdbs_bytes value, sdbs_error *error) {
    if (rank < text->rank)
        return SDBS_OK;
    text->rank = rank;
    text->size = 0;
    return append_text(text, value, error);
}

static sdbs_code set_plain_name(sdbs_tar *tar, const uint8_t *header, sdbs_error *error) {
    if (tar->name.rank)
        return SDBS_OK;
    /* GNU tar keeps other things where ustar has the name's start. */
    sdbs_bytes prefix = before_nul(header + PREFIX, memcmp(header + MAGIC, "ustar", 6) ? 0 : 155);
    if (set_text(&tar->name, PLAIN_NAME, prefix, error) ||
        append_text(&tar->name, (sdbs_bytes){(const uint8_t *)"/", prefix.size > 0}, error))
        return error->code;
    return append_text(&tar->name, before_nul(header + NAME, 100), error);
}

/* A sparse map is a list of numbers: a piece's place, then its size, and so on. */
static sdbs_code add_map_number(sdbs_tar *tar, int64_t number, sdbs_error *error) {
    int64_t piece = tar->map_numbers / 2;
    if (number < 0)
        return damaged(error);
    if (!sdbs_grow(&tar->pieces, &tar->piece_capacity, piece + 1, sizeof *tar->pieces))
        return sdbs_fail_memory(error);
    if (tar->map_numbers++ % 2)
        tar->pieces[piece].size = number;
    else
        tar->pieces[piece] = (sdbs_piece){number, 0};
    return SDBS_OK;
}

static sdbs_code add_map_fields(sdbs_tar *tar, const uint8_t *fields, size_t pieces,
                                sdbs_error *error) {
    for (size_t i = 0; i < 2 * pieces; i++) {
        if (add_map_number(tar, field_number(fields + 12 * i, 12), error))
            return error->code;
    }
    return SDBS_OK;
}

/* Splits off what precedes `mark`, and drops the mark. Without one, it takes everything. */
static sdbs_bytes take_until(sdbs_bytes *text, int mark) {
    const uint8_t *found = memchr(text->data, mark, text->size);
    sdbs_bytes taken = sdbs_bytes_take(text, found ? (size_t)(found - text->data) : text->size);
    sdbs_bytes_take(text, found != NULL);
    return taken;
}

static bool is_word(sdbs_bytes text, const char *word) {
    return sdbs_bytes_equal(text, (sdbs_bytes){(const uint8_t *)word, strlen(word)});
}

static sdbs_code apply_pax(sdbs_tar *tar, sdbs_bytes key, sdbs_bytes value, sdbs_error *error) {
    if (is_word(key, "path"))
        return set_text(&tar->name, PAX_NAME, value, error);
    if (is_word(key, "linkpath"))
        return set_text(&tar->link, PAX_NAME, value, error);
    if (is_word(key, "GNU.sparse.name"))
        return set_text(&tar->name, SPARSE_NAME, value, error);
    if (is_word(key, "size"))
        return (tar->size = number_in(value, 10)) < 0 ? damaged(error) : SDBS_OK;
    if (is_word(key, "GNU.sparse.size") || is_word(key, "GNU.sparse.realsize"))
        return (tar->spread = number_in(value, 10)) < 0 ? damaged(error) : SDBS_OK;
    if (is_word(key, "GNU.sparse.major"))
        tar->map_in_data = is_word(value, "1");
    bool is_map = is_word(key, "GNU.sparse.map") || is_word(key, "GNU.sparse.offset") ||
                  is_word(key, "GNU.sparse.numbytes");
    while (is_map && value.size) {
        if (add_map_number(tar, number_in(take_until(&value, ','), 10), error))
            return error->code;
    }
    return SDBS_OK;
}

/* Records such as "18 path=a/b.jpg\n", each of which starts with its own length. */
static sdbs_code read_pax(sdbs_tar *tar, sdbs_bytes records, sdbs_error *error) {
    while (records.size && records.data[0]) {
        sdbs_bytes rest = records, digits = take_until(&rest, ' ');
        int64_t length = number_in(digits, 10);
        if (length < (int64_t)digits.size + 3 || length > (int64_t)records.size ||
            records.data[length - 1] != '\n')
            return damaged(error);
        sdbs_bytes_take(&records, (size_t)length);
        rest.size = (size_t)length - digits.size - 2;
        sdbs_bytes key = take_until(&rest, '=');
        if (apply_pax(tar, key, rest, error))
            return error->code;
    }
    return SDBS_OK;
}

static sdbs_code read_extension(sdbs_tar *tar, const uint8_t *data, sdbs_error *error) {
    size_t size = (size_t)tar->left;
    tar->state = HEADER;
    if (tar->type == 'L' || tar->type == 'K')
        return set_text(tar->type == 'L' ? &tar->name : &tar->link, LONG_NAME,
                        before_nul(data, size), error);
    /* A global header holds nothing that a sample needs. */
    return tar->type == 'g' ? SDBS_OK : read_pax(tar, (sdbs_bytes){data, size}, error);
}

/* Drops the empty pieces, with which writers pad and end a map, and checks the rest. */
static sdbs_code settle_pieces(sdbs_tar *tar, sdbs_error *error) {
    sdbs_tar_content *content = &tar->member.content;
    int64_t reached = 0, stored = 0;
    content->size = tar->spread;
    for (int64_t i = 0; i < tar->map_numbers / 2; i++) {
        sdbs_piece piece = tar->pieces[i];
        if (piece.size == 0)
            continue;
        if (piece.at < reached || piece.at + piece.size > content->size)
            return damaged(error);
        reached = piece.at + piece.size;
        stored += piece.size;
        tar->pieces[content->piece_count++] = piece;
    }
    if (stored > content->stored)
        return damaged(error);
    content->stored = stored;
    return SDBS_OK;
}

/* The member's headers have ended, and `block` was the last of them. */
static sdbs_code begin_data(sdbs_tar *tar, const uint8_t *block, sdbs_error *error) {
    sdbs_tar_member *member = &tar->member;
    member->name = (sdbs_bytes){tar->name.data, (size_t)tar->name.size};
    member->link = (sdbs_bytes){tar->link.data, (size_t)tar->link.size};
    member->pieces = tar->pieces;
    member->content = (sdbs_tar_content){
        .offset = tar->input.offset,
        .stored = tar->size,
        .size = tar->size,
        .check = sdbs_crc32c(0, block, BLOCK),
    };
    tar->end = tar->input.offset + padded(tar->size);
    tar->piece = tar->at = 0;
    tar->left = tar->spread < 0 ? tar->size : 0;
    tar->state = DATA;
    return tar->spread < 0 ? SDBS_OK : settle_pieces(tar, error);
}

static sdbs_tar_kind kind_of(uint8_t type) {
    if (type == '1' || type == '2')
        return type == '1' ? SDBS_TAR_HARD_LINK : SDBS_TAR_SYMBOLIC_LINK;
    return type == 0 || type == '0' || type == '7' || type == 'S' ? SDBS_TAR_FILE : SDBS_TAR_OTHER;
}

static sdbs_code read_header(sdbs_tar *tar, const uint8_t *header, sdbs_error *error) {
    if (tar->input.offset == tar->start + BLOCK && is_zeros((sdbs_bytes){header, BLOCK})) {
        tar->state = TRAILER;
        return SDBS_OK;
    }
    int64_t size = field_number(header + SIZE, 12);
    if (size < 0 || !checksum_holds(header))
        return damaged(error);
    uint8_t type = tar->type = header[TYPE];
    if (type && strchr("LKxXg", type)) {
        if (size > (int64_t)tar->input.limit)
            return sdbs_fail(error, SDBS_CORRUPT,
                             "a header has %" PRId64 " bytes, over the limit of %zu", size,
                             tar->input.limit);
        tar->left = size;
        tar->state = size ? EXTENSION : HEADER;
        return SDBS_OK;
    }
    if (type == 'M')
        return sdbs_fail(error, SDBS_CORRUPT, "this is a later volume of a multi-volume archive");
    if (set_plain_name(tar, header, error) ||
        set_text(&tar->link, PLAIN_NAME, before_nul(header + LINK, 100), error))
        return error->code;
    tar->member.kind = kind_of(type);
    if (tar->size < 0)
        tar->size = size;
    /* Links, devices and folders have no data, whatever size they state. */
    if (type >= '1' && type <= '6')
        tar->size = 0;
    if (tar->member.kind != SDBS_TAR_FILE) {
        tar->spread = -1;
    } else if (type == 'S') {
        if ((tar->spread = field_number(header + SPARSE_SIZE, 12)) < 0)
            return damaged(error);
        if (add_map_fields(tar, header + SPARSE_PIECES, 4, error))
            return error->code;
        if (header[SPARSE_GOES_ON])
            tar->state = SPARSE_HEADER;
    } else if (tar->map_in_data) {
        if (tar->spread < 0)
            return damaged(error);
        tar->state = SPARSE_MAP;
    }
    return tar->state == HEADER ? begin_data(tar, header, error) : SDBS_OK;
}

static sdbs_code read_sparse_header(sdbs_tar *tar, const uint8_t *block, sdbs_error *error) {
    enum { PIECES = 21, GOES_ON = 504 };
    if (add_map_fields(tar, block, PIECES, error))
        return error->code;
    return block[GOES_ON] ? SDBS_OK : begin_data(tar, block, error);
}

/* Lines of decimal numbers at the start of the data: how many pieces, and then the map. */
static sdbs_code read_sparse_map(sdbs_tar *tar, const uint8_t *block, sdbs_error *error) {
    if ((tar->size -= BLOCK) < 0)
        return damaged(error);
    for (int i = 0; i < BLOCK; i++) {
        if (block[i] >= '0' && block[i] <= '9') {
            tar->number = with_digit(sdbs_max(tar->number, 0), 10, block[i] - '0');
            continue;
        }
        if (block[i] != '\n' || tar->number < 0)
            return damaged(error);
        if (tar->map_length < 0)
            tar->map_length = tar->number;
        else if (add_map_number(tar, tar->number, error))
            return error->code;
        tar->number = -1;
        if (tar->map_numbers >= 2 * tar->map_length)
            return begin_data(tar, block, error);
    }
    return SDBS_OK;
}

static void begin_member(sdbs_tar *tar) {
    tar->start = tar->input.offset;
    tar->size = tar->spread = tar->map_length = tar->number = -1;
    tar->map_numbers = 0;
    tar->map_in_data = false;
    tar->name.rank = tar->link.rank = 0;
    tar->state = HEADER;
}

/* Takes the next header block, or the whole of an extension. */
static sdbs_code read_headers(sdbs_tar *tar, sdbs_error *error) {
    size_t size = tar->state == EXTENSION ? (size_t)padded(tar->left) : BLOCK;
    const uint8_t *data;
    sdbs_code code = sdbs_framer_peek(&tar->input, size, &data, error);
    if (code)
        return code;
    sdbs_framer_pass(&tar->input, size);
    switch (tar->state) {
    case HEADER:
        return read_header(tar, data, error);
    case EXTENSION:
        return read_extension(tar, data, error);
    case SPARSE_HEADER:
        return read_sparse_header(tar, data, error);
    default:
        return read_sparse_map(tar, data, error);
    }
}

/* Passes over at most `most` bytes of one piece, or of the padding if `*at` comes out as -1. */
static int64_t advance(sdbs_tar *tar, int64_t most, int64_t *at) {
    if (tar->left == 0 && tar->piece < tar->member.content.piece_count) {
        tar->at = tar->pieces[tar->piece].at;
        tar->left = tar->pieces[tar->piece++].size;
    }
    int64_t size = sdbs_min(most, tar->left ? tar->left : tar->end - tar->input.offset);
    *at = tar->left ? tar->at : -1;
    if (tar->left) {
        tar->left -= size;
        tar->at += size;
    }
    tar->input.offset += size;
    return size;
}

int64_t sdbs_tar_skip(sdbs_tar *tar, int64_t most) {
    int64_t skipped = 0, at;
    while (tar->state == DATA && skipped < most && tar->input.offset < tar->end)
        skipped += advance(tar, most - skipped, &at);
    return skipped;
}

static sdbs_code read_trailer(sdbs_tar *tar, sdbs_error *error) {
    sdbs_bytes *block = &tar->input.block;
    if (!is_zeros(*block))
        return sdbs_fail(error, SDBS_CORRUPT,
                         "data follows the end marker (to join archives, use tar --concatenate, "
                         "not cat)");
    tar->input.offset += (int64_t)block->size;
    block->size = 0;
    return SDBS_END;
}

static sdbs_code next_event(sdbs_tar *tar, sdbs_tar_event *event, sdbs_error *error) {
    sdbs_bytes *block = &tar->input.block;
    for (;;) {
        if (tar->state == BETWEEN || (tar->state == DATA && tar->input.offset == tar->end))
            begin_member(tar);
        if (tar->state == TRAILER)
            return read_trailer(tar, error);
        if (block->size == 0) {
            bool begun = tar->input.offset || tar->input.held_size;
            return tar->input.ended && begun
                       ? sdbs_fail(error, SDBS_CORRUPT, "the archive is cut off")
                       : SDBS_END;
        }
        if (tar->state == DATA) {
            int64_t size = advance(tar, (int64_t)block->size, &event->at);
            event->data = sdbs_bytes_take(block, (size_t)size);
            event->is_member = false;
            if (event->at >= 0)
                return SDBS_OK;
            continue;
        }
        sdbs_code code = read_headers(tar, error);
        event->is_member = tar->state == DATA;
        if (code || event->is_member)
            return code;
    }
}

sdbs_code sdbs_tar_next(sdbs_tar *tar, sdbs_tar_event *event, sdbs_error *error) {
    sdbs_code code = next_event(tar, event, error);
    if (code == SDBS_CORRUPT && tar->input.offset <= BLOCK && tar->state == HEADER) {
        sdbs_error cause = *error;
        sdbs_fail(error, code, "%s (if it is compressed, pass compression=)", cause.message);
    }
    return code;
}

void sdbs_tar_free(sdbs_tar *tar) {
    sdbs_framer_free(&tar->input);
    free(tar->name.data);
    free(tar->link.data);
    free(tar->pieces);
}

static bool is_metadata(sdbs_bytes name) {
    if (name.size < 4 || memcmp(name.data, "__", 2) != 0)
        return false;
    const uint8_t *slash = memchr(name.data, '/', name.size);
    size_t top = slash ? (size_t)(slash - name.data) : name.size;
    return top >= 4 && memcmp(name.data + top - 2, "__", 2) == 0;
}

bool sdbs_tar_split_name(sdbs_bytes name, sdbs_bytes *key, sdbs_bytes *suffix) {
    size_t base = name.size;
    while (base && name.data[base - 1] != '/')
        base--;
    const uint8_t *dot = memchr(name.data + base, '.', name.size - base);
    if (!dot || dot == name.data + base || is_metadata(name))
        return false;
    *key = (sdbs_bytes){name.data, (size_t)(dot - name.data)};
    *suffix = (sdbs_bytes){dot + 1, name.size - key->size - 1};
    return true;
}
