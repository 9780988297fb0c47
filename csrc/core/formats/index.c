#include "core/formats/index.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/crc32c.h"
#include "core/base/grow.h"

#define PAGE INT64_C(65536)
/* Linux allows a process 65,530 mappings. Past this many, and below a page, an index is read. */
#define MOST_MAPPINGS 30000
#define SMALLEST_MAPPED 4096

static const uint8_t magic[8] = {'S', 'D', 'B', 'S', 'I', 'N', 'D', 'X'};
static atomic_int mappings;

/* Where the head's fields start. */
enum {
    FORMAT = 8,
    KIND = 12,
    IDENTITY = 16,
    RECORDS = 32,
    CONTENT_BYTES = 40,
    CHUNKS = 48,
    OMITTED = 56,
    BODY_BYTES = 64,
    CHUNK_TABLE = 72,
};

enum { CHUNK_BYTES = 16, MEMBER_BYTES = 36, PIECE_BYTES = 16 };

static int64_t page_count(int64_t body_bytes) {
    return sdbs_divide_up(body_bytes, PAGE);
}

static int64_t page_table_at(int64_t chunks) {
    return CHUNK_TABLE + CHUNK_BYTES * chunks;
}

/* The head ends with its checksum, on a multiple of 8. */
static int64_t head_size(int64_t chunks, int64_t body_bytes) {
    return page_table_at(chunks) + 8 * (page_count(body_bytes) / 2 + 1);
}

static uint32_t page_checksum(const uint8_t *body, int64_t body_bytes, int64_t page) {
    return sdbs_crc32c(0, body + page * PAGE, (size_t)sdbs_min(PAGE, body_bytes - page * PAGE));
}

static uint8_t *put_32(uint8_t *at, uint64_t value) {
    return sdbs_put_little_endian(at, value, 4);
}

static uint8_t *put_64(uint8_t *at, int64_t value) {
    return sdbs_put_little_endian(at, (uint64_t)value, 8);
}

static int64_t get_64(const uint8_t *at) {
    return (int64_t)sdbs_little_endian_64(at);
}

static uint8_t *extend_entries(sdbs_index_draft *draft, size_t size) {
    if (!sdbs_grow(&draft->entries, &draft->entry_capacity, draft->entry_bytes + (int64_t)size, 1))
        return NULL;
    draft->entry_bytes += (int64_t)size;
    return draft->entries + draft->entry_bytes - size;
}

sdbs_code sdbs_index_draft_add_key(sdbs_index_draft *draft, sdbs_bytes key, sdbs_error *error) {
    uint8_t *at = extend_entries(draft, 4 + key.size);
    if (!at)
        return sdbs_fail_memory(error);
    memcpy(put_32(at, key.size), key.data, key.size);
    return SDBS_OK;
}

sdbs_code sdbs_index_draft_add_member(sdbs_index_draft *draft, sdbs_bytes suffix,
                                      sdbs_tar_content content, const sdbs_piece *pieces,
                                      sdbs_error *error) {
    size_t piece_count = (size_t)content.piece_count;
    uint8_t *at = extend_entries(draft, MEMBER_BYTES + suffix.size + PIECE_BYTES * piece_count);
    if (!at)
        return sdbs_fail_memory(error);
    at = put_64(put_64(put_64(at, content.offset), content.stored), content.size);
    at = put_32(put_32(put_32(at, content.check), piece_count), suffix.size);
    for (size_t i = 0; i < suffix.size; i++)
        *at++ = sdbs_ascii_lower(suffix.data[i]);
    for (size_t i = 0; i < piece_count; i++)
        at = put_64(put_64(at, pieces[i].at), pieces[i].size);
    return SDBS_OK;
}

sdbs_code sdbs_index_draft_count(sdbs_index_draft *draft, bool new_chunk, sdbs_index_chunk more,
                                 sdbs_error *error) {
    int64_t *count = &draft->summary.chunks;
    if (new_chunk) {
        if (!sdbs_grow(&draft->chunks, &draft->chunk_capacity, *count + 1, sizeof *draft->chunks))
            return sdbs_fail_memory(error);
        draft->chunks[(*count)++] = (sdbs_index_chunk){0};
    }
    draft->chunks[*count - 1].records += more.records;
    draft->chunks[*count - 1].bytes += more.bytes;
    return SDBS_OK;
}

static int64_t body_size(const sdbs_index_draft *draft) {
    return 8 * (draft->summary.records + 1) + draft->entry_bytes;
}

int64_t sdbs_index_draft_head_size(const sdbs_index_draft *draft) {
    return head_size(draft->summary.chunks, body_size(draft));
}

/* The body takes over the memory of the offsets: for short lines, a copy would cost as much time as
 * the scan did. */
static uint8_t *take_body(sdbs_index_draft *draft) {
    int64_t count = draft->summary.records + 1;
    if (!sdbs_grow(&draft->offsets, &draft->offset_capacity, sdbs_divide_up(body_size(draft), 8),
                   8))
        return NULL;
    uint8_t *body = (uint8_t *)draft->offsets;
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    for (int64_t i = 0; i < count; i++)
        put_64(body + 8 * i, draft->offsets[i]);
#endif
    if (draft->entry_bytes)
        memcpy(body + 8 * count, draft->entries, (size_t)draft->entry_bytes);
    draft->offsets = NULL;
    draft->offset_capacity = 0;
    return body;
}

uint8_t *sdbs_index_draft_seal(sdbs_index_draft *draft, uint8_t *head, int64_t *body_bytes) {
    const sdbs_index_summary *summary = &draft->summary;
    int64_t head_bytes = sdbs_index_draft_head_size(draft);
    uint8_t *body = take_body(draft);
    if (!body)
        return NULL;
    *body_bytes = body_size(draft);

    memset(head, 0, (size_t)head_bytes);
    memcpy(head, magic, sizeof magic);
    put_32(head + FORMAT, SDBS_INDEX_FORMAT);
    put_32(head + KIND, summary->kind);
    memcpy(head + IDENTITY, summary->identity, SDBS_IDENTITY_BYTES);
    put_64(head + RECORDS, summary->records);
    put_64(head + CONTENT_BYTES, summary->content_bytes);
    put_64(head + CHUNKS, summary->chunks);
    put_64(head + OMITTED, summary->omitted);
    uint8_t *at = put_64(head + BODY_BYTES, *body_bytes);
    for (int64_t i = 0; i < summary->chunks; i++)
        at = put_64(put_64(at, draft->chunks[i].records), draft->chunks[i].bytes);
    for (int64_t page = 0; page < page_count(*body_bytes); page++)
        at = put_32(at, page_checksum(body, *body_bytes, page));
    put_32(head + head_bytes - 4, sdbs_crc32c(0, head, (size_t)head_bytes - 4));
    return body;
}

void sdbs_index_draft_free(sdbs_index_draft *draft) {
    free(draft->chunks);
    free(draft->offsets);
    free(draft->entries);
    *draft = (sdbs_index_draft){0};
}

static sdbs_code damaged(sdbs_error *error) {
    sdbs_fail(error, SDBS_CORRUPT, "the index is damaged");
    return SDBS_CORRUPT;
}

static bool within(int64_t value, int64_t least, int64_t most) {
    return value >= least && value <= most;
}

/* Reads the fields before the chunk table, which must agree with the size of the whole index. */
static sdbs_code read_summary(sdbs_index *index, const uint8_t *head, int64_t size,
                              sdbs_error *error) {
    if (size < CHUNK_TABLE || memcmp(head, magic, sizeof magic) != 0)
        return damaged(error);
    if (sdbs_little_endian_32(head + FORMAT) != SDBS_INDEX_FORMAT)
        return sdbs_fail(error, SDBS_CORRUPT, "the index has another format");
    uint32_t kind = sdbs_little_endian_32(head + KIND);
    sdbs_index_summary *summary = &index->summary;
    memcpy(summary->identity, head + IDENTITY, SDBS_IDENTITY_BYTES);
    summary->records = get_64(head + RECORDS);
    summary->content_bytes = get_64(head + CONTENT_BYTES);
    summary->chunks = get_64(head + CHUNKS);
    summary->omitted = get_64(head + OMITTED);
    index->body_bytes = get_64(head + BODY_BYTES);
    if (kind >= SDBS_RECORD_KINDS || !within(index->body_bytes, 8, size) ||
        !within(summary->records, 0, index->body_bytes / 8 - 1) ||
        !within(summary->chunks, 0, summary->records) ||
        !within(summary->content_bytes, 0, INT64_MAX / 4))
        return damaged(error);
    summary->kind = (sdbs_record_kind)kind;
    index->head_bytes = head_size(summary->chunks, index->body_bytes);
    if (index->head_bytes + index->body_bytes != size)
        return damaged(error);
    index->head = malloc((size_t)index->head_bytes);
    index->checked = calloc((size_t)page_count(index->body_bytes), sizeof *index->checked);
    return index->head && index->checked ? SDBS_OK : sdbs_fail_memory(error);
}

static sdbs_code check_head(const sdbs_index *index, sdbs_error *error) {
    size_t size = (size_t)index->head_bytes - 4;
    if (sdbs_crc32c(0, index->head, size) != sdbs_little_endian_32(index->head + size))
        return damaged(error);
    int64_t left = index->summary.records;
    for (int64_t i = 0; i < index->summary.chunks; i++) {
        sdbs_index_chunk chunk = sdbs_index_chunk_at(index, i);
        if (!within(chunk.records, 1, left) || chunk.bytes < 0)
            return damaged(error);
        left -= chunk.records;
    }
    return left ? damaged(error) : SDBS_OK;
}

static sdbs_code read_start(int descriptor, uint8_t *to, int64_t size, sdbs_error *error) {
    for (int64_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, to + done, (size_t)(size - done), done);
        if (got == 0)
            return damaged(error);
        if (got < 0 && errno != EINTR)
            return sdbs_fail_system(error, errno, "could not read an index");
        done += sdbs_max(got, 0);
    }
    return SDBS_OK;
}

/* Returns the descriptor, or -1. */
static int open_stored(const char *path, int64_t *size, sdbs_error *error) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0 && fstat(descriptor, &status) == 0) {
        *size = status.st_size;
        return descriptor;
    }
    sdbs_fail_system(error, errno, "could not open %s", path);
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

sdbs_code sdbs_index_open(sdbs_index *index, const char *path, sdbs_error *error) {
    if (!(index->path = strdup(path)))
        return sdbs_fail_memory(error);
    int64_t size;
    int descriptor = open_stored(path, &size, error);
    if (descriptor < 0)
        return error->code;
    /* Most heads fit in this first read. */
    uint8_t start[1024] = {0};
    sdbs_code code = read_start(descriptor, start, sdbs_min(size, sizeof start), error);
    if (!code)
        code = read_summary(index, start, size, error);
    if (!code && index->head_bytes <= (int64_t)sizeof start)
        memcpy(index->head, start, (size_t)index->head_bytes);
    else if (!code)
        code = read_start(descriptor, index->head, index->head_bytes, error);
    close(descriptor);
    return code ? code : check_head(index, error);
}

sdbs_code sdbs_index_view(sdbs_index *index, sdbs_bytes image, sdbs_error *error) {
    sdbs_code code = read_summary(index, image.data, (int64_t)image.size, error);
    if (code)
        return code;
    memcpy(index->head, image.data, (size_t)index->head_bytes);
    index->image = image.data;
    return check_head(index, error);
}

static void drop_image(const sdbs_index *index, const uint8_t *image, bool mapped) {
    if (!mapped) {
        free((void *)image);
        return;
    }
    munmap((void *)image, (size_t)(index->head_bytes + index->body_bytes));
    mappings--;
}

void sdbs_index_free(sdbs_index *index) {
    if (index->path)
        drop_image(index, index->image, index->mapped);
    free(index->path);
    free(index->head);
    free((void *)index->checked);
}

/* The stored file may have been replaced since its head was read: the pages' checksums tell. */
static sdbs_code load_image(sdbs_index *index, sdbs_error *error) {
    int64_t size;
    int descriptor = open_stored(index->path, &size, error);
    if (descriptor < 0)
        return error->code;
    bool mapped = size >= SMALLEST_MAPPED && mappings < MOST_MAPPINGS;
    uint8_t *image = NULL;
    sdbs_code code = SDBS_OK;
    if (size != index->head_bytes + index->body_bytes) {
        code = damaged(error);
    } else if (!mapped) {
        image = malloc((size_t)size);
        code = image ? read_start(descriptor, image, size, error) : sdbs_fail_memory(error);
    } else if ((image = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, descriptor, 0)) ==
               MAP_FAILED) {
        image = NULL;
        code = sdbs_fail_system(error, errno, "could not map %s", index->path);
    } else {
        mappings++;
    }
    close(descriptor);
    const uint8_t *none = NULL;
    if (!code && atomic_compare_exchange_strong(&index->image, &none, image))
        index->mapped = mapped;
    else if (image)
        drop_image(index, image, mapped);
    return code;
}

/* Points `*data` at the body's bytes from `start` to `stop`, once they have been checked. */
static sdbs_code body_at(sdbs_index *index, int64_t start, int64_t stop, const uint8_t **data,
                         sdbs_error *error) {
    sdbs_code code = index->image ? SDBS_OK : load_image(index, error);
    if (code)
        return code;
    const uint8_t *body = index->image + index->head_bytes;
    const uint8_t *checksums = index->head + page_table_at(index->summary.chunks);
    for (int64_t page = start / PAGE; page * PAGE < stop; page++) {
        if (atomic_load_explicit(&index->checked[page], memory_order_relaxed))
            continue;
        if (page_checksum(body, index->body_bytes, page) !=
            sdbs_little_endian_32(checksums + 4 * page))
            return damaged(error);
        atomic_store_explicit(&index->checked[page], true, memory_order_relaxed);
    }
    *data = body + start;
    return SDBS_OK;
}

sdbs_code sdbs_index_check(sdbs_index *index, sdbs_error *error) {
    const uint8_t *body;
    return body_at(index, 0, index->body_bytes, &body, error);
}

sdbs_index_chunk sdbs_index_chunk_at(const sdbs_index *index, int64_t chunk) {
    const uint8_t *at = index->head + CHUNK_TABLE + CHUNK_BYTES * chunk;
    return (sdbs_index_chunk){get_64(at), get_64(at + 8)};
}

void sdbs_index_prefetch(sdbs_index *index, int64_t record) {
    const uint8_t *image = index->image;
    if (image)
        __builtin_prefetch(image + index->head_bytes + 8 * record);
}

static sdbs_code offsets_of(sdbs_index *index, int64_t record, int64_t most, int64_t *start,
                            int64_t *stop, sdbs_error *error) {
    const uint8_t *at;
    sdbs_code code = body_at(index, 8 * record, 8 * record + 16, &at, error);
    if (code)
        return code;
    *start = get_64(at);
    *stop = get_64(at + 8);
    return within(*stop, 1, most) && within(*start, 0, *stop - 1) ? SDBS_OK : damaged(error);
}

sdbs_code sdbs_index_span(sdbs_index *index, int64_t record, int64_t *start, int64_t *stop,
                          sdbs_error *error) {
    sdbs_code code = offsets_of(index, record, index->summary.content_bytes, start, stop, error);
    if (!code && index->summary.kind == SDBS_TFRECORDS &&
        *stop - *start < SDBS_TFRECORD_HEADER + SDBS_TFRECORD_TRAILER)
        return damaged(error);
    return code;
}

sdbs_code sdbs_index_sample(sdbs_index *index, int64_t record, sdbs_bytes *key, sdbs_bytes *members,
                            sdbs_error *error) {
    int64_t entries = 8 * (index->summary.records + 1), start, stop;
    sdbs_code code = offsets_of(index, record, index->body_bytes - entries, &start, &stop, error);
    if (code || (code = body_at(index, entries + start, entries + stop, &members->data, error)))
        return code;
    members->size = (size_t)(stop - start);
    if (members->size < 4 || sdbs_little_endian_32(members->data) > members->size - 4)
        return damaged(error);
    size_t key_size = sdbs_little_endian_32(sdbs_bytes_take(members, 4).data);
    *key = sdbs_bytes_take(members, key_size);
    return SDBS_OK;
}

sdbs_piece sdbs_index_piece(const sdbs_index_member *member, int64_t piece) {
    const uint8_t *at = member->pieces + PIECE_BYTES * piece;
    return (sdbs_piece){get_64(at), get_64(at + 8)};
}

static bool pieces_fit(const sdbs_index_member *member) {
    const sdbs_tar_content *content = &member->content;
    if (content->piece_count == 0)
        return content->stored == content->size || content->stored == 0;
    int64_t reached = 0, stored = 0;
    for (int64_t i = 0; i < content->piece_count; i++) {
        sdbs_piece piece = sdbs_index_piece(member, i);
        if (!within(piece.at, reached, content->size) ||
            !within(piece.size, 1, content->size - piece.at))
            return false;
        reached = piece.at + piece.size;
        stored += piece.size;
    }
    return stored == content->stored;
}

sdbs_code sdbs_index_next_member(const sdbs_index *index, sdbs_bytes *members,
                                 sdbs_index_member *member, sdbs_error *error) {
    if (members->size < MEMBER_BYTES)
        return damaged(error);
    const uint8_t *at = sdbs_bytes_take(members, MEMBER_BYTES).data;
    sdbs_tar_content *content = &member->content;
    *content = (sdbs_tar_content){
        .offset = get_64(at),
        .stored = get_64(at + 8),
        .size = get_64(at + 16),
        .check = sdbs_little_endian_32(at + 24),
        .piece_count = sdbs_little_endian_32(at + 28),
    };
    size_t suffix_size = sdbs_little_endian_32(at + 32);
    size_t piece_bytes = PIECE_BYTES * (size_t)content->piece_count;
    if (suffix_size + piece_bytes > members->size)
        return damaged(error);
    member->suffix = sdbs_bytes_take(members, suffix_size);
    member->pieces = sdbs_bytes_take(members, piece_bytes).data;
    int64_t end = index->summary.content_bytes;
    return within(content->offset, SDBS_TAR_BLOCK, end) &&
                   within(content->stored, 0, end - content->offset) && content->size >= 0 &&
                   pieces_fit(member)
               ? SDBS_OK
               : damaged(error);
}
