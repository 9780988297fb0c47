#include "core/files/records.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/crc32c.h"
#include "core/base/grow.h"
#include "core/base/host.h"
#include "core/base/limits.h"
#include "core/files/fetched.h"
#include "core/files/group.h"
#include "core/formats/utf8.h"

/* How many records ahead the index is prefetched. */
#define AHEAD 8

/* What lies around a value in its file, and is read only to check it. */
static int64_t frame_bytes(sdbs_record_kind kind) {
    return kind == SDBS_TAR_SAMPLES ? SDBS_TAR_BLOCK
           : kind == SDBS_TFRECORDS ? SDBS_TFRECORD_HEADER + SDBS_TFRECORD_TRAILER
                                    : 0;
}

/* Where a value's frame and data lie in the file. */
static sdbs_extent stretch_of(sdbs_record_kind kind, const sdbs_value *value) {
    const sdbs_tar_content *content = &value->member.content;
    int64_t before = kind == SDBS_TFRECORDS ? SDBS_TFRECORD_HEADER : frame_bytes(kind);
    return (sdbs_extent){content->offset - before, content->stored + frame_bytes(kind), NULL};
}

static sdbs_code add_value(sdbs_reading *reading, const sdbs_index_member *member,
                           sdbs_error *error) {
    if (!sdbs_grow(&reading->values, &reading->value_capacity, reading->value_count + 1,
                   sizeof *reading->values))
        return sdbs_fail_memory(error);
    reading->values[reading->value_count++] = (sdbs_value){NULL, member->content.size, *member};
    return SDBS_OK;
}

static bool is_wanted(const sdbs_records *records, sdbs_bytes suffix) {
    for (int64_t i = 0; i < records->suffix_count; i++) {
        if (sdbs_bytes_equal(records->suffixes[i], suffix))
            return true;
    }
    return !records->suffixes;
}

static sdbs_code look_up(const sdbs_records *records, sdbs_index *index, sdbs_record *record,
                         sdbs_reading *reading, sdbs_error *error) {
    sdbs_index_member member = {0};
    sdbs_code code;
    reading->value_count = record->first_value;
    if (records->kind == SDBS_TAR_SAMPLES) {
        sdbs_bytes members;
        code = sdbs_index_sample(index, record->number, &record->key, &members, error);
        while (!code && members.size) {
            code = sdbs_index_next_member(index, &members, &member, error);
            if (!code && is_wanted(records, member.suffix))
                code = add_value(reading, &member, error);
        }
        return code;
    }
    int64_t start, stop;
    if ((code = sdbs_index_span(index, record->number, &start, &stop, error)))
        return code;
    member.content.offset = start + (records->kind == SDBS_TFRECORDS ? SDBS_TFRECORD_HEADER : 0);
    member.content.size = member.content.stored = stop - start - frame_bytes(records->kind);
    return add_value(reading, &member, error);
}

/* Appends the values of `record`, whose file and number are set. */
static sdbs_code find_values(sdbs_records *records, sdbs_record *record, sdbs_reading *reading,
                             sdbs_error *error) {
    sdbs_record_file *file = &records->files[record->file];
    sdbs_index *index = file->index;
    record->first_value = reading->value_count;
    sdbs_code code = look_up(records, index, record, reading, error);
    if (code && code != SDBS_NO_MEMORY) {
        sdbs_error_clear(error);
        sdbs_host_enter();
        code = records->calls->reindex(records->host, record->file, index, &index, error);
        sdbs_host_leave();
        if (!code) {
            file->index = index;
            code = look_up(records, index, record, reading, error);
        }
    }
    if (code)
        reading->value_count = record->first_value;
    record->value_count = reading->value_count - record->first_value;
    return code;
}

void sdbs_records_place(const sdbs_records *records, const sdbs_reading *reading, int64_t record,
                        char *text, size_t size) {
    const sdbs_record *found = &reading->records[record];
    const sdbs_record_file *file = &records->files[found->file];
    const sdbs_index *index = file->index;
    int64_t offset = found->value_count
                         ? stretch_of(records->kind, &reading->values[found->first_value]).offset
                         : 0;
    if (records->kind <= SDBS_JSON_LINES && index->summary.omitted == 0)
        (void)snprintf(text, size, "%s, line %" PRId64, file->name, found->number + 1);
    else
        (void)snprintf(text, size, "%s, byte %" PRId64 " (record %" PRId64 ")", file->name, offset,
                       found->number + 1);
}

/* Ends the reading at `record`, for the problem in `error`; or for a change to its file, which
 * would explain that problem. */
static sdbs_code stop_at(sdbs_records *records, sdbs_reading *reading, int64_t record,
                         sdbs_error *error) {
    sdbs_local_file *local = &records->files[reading->records[record].file].local;
    sdbs_error problem = *error;
    char place[sizeof error->message];
    sdbs_records_place(records, reading, record, place, sizeof place);
    reading->count = record;
    if (local->path && sdbs_local_check(local, error))
        return error->code;
    return sdbs_fail(error, SDBS_CORRUPT, "%s: %s", place, problem.message);
}

static sdbs_code check_size(sdbs_records *records, sdbs_reading *reading, int64_t record,
                            sdbs_error *error) {
    const sdbs_record *found = &reading->records[record];
    int64_t size = 0, line_end = records->kind <= SDBS_JSON_LINES ? 2 : 0;
    for (int64_t i = 0; i < found->value_count; i++)
        size = sdbs_add_capped(size, reading->values[found->first_value + i].size);
    if (size <= SDBS_MAX_ROW_BYTES + line_end) {
        reading->bytes += size;
        return SDBS_OK;
    }
    reading->value_count = found->first_value;
    sdbs_fail(error, SDBS_CORRUPT, "the record has %" PRId64 " bytes, over the limit of %ld", size,
              SDBS_MAX_ROW_BYTES);
    return stop_at(records, reading, record, error);
}

sdbs_code sdbs_records_find(sdbs_records *records, const int64_t *positions, int64_t count,
                            sdbs_reading *reading, sdbs_error *error) {
    reading->records = reallocarray(NULL, (size_t)count + 1, sizeof *reading->records);
    reading->chunks = reallocarray(NULL, (size_t)count + 1, sizeof *reading->chunks);
    if (!reading->records || !reading->chunks ||
        !sdbs_grow(&reading->values, &reading->value_capacity, count + 1, sizeof *reading->values))
        return sdbs_fail_memory(error);
    sdbs_host_leave();
    reading->in_order = sdbs_pool_locate(&records->pool, positions, count, reading->chunks);
    for (int64_t i = 0; i < count; i++) {
        int64_t file = records->pool.chunks[reading->chunks[i]].file;
        reading->records[i] =
            (sdbs_record){.file = file, .number = positions[i] - records->files[file].first};
    }
    for (int64_t i = 0; i < count; i++) {
        const sdbs_record *later = &reading->records[sdbs_min(i + AHEAD, count - 1)];
        sdbs_index_prefetch(records->files[later->file].index, later->number);
        if (find_values(records, &reading->records[i], reading, error) ||
            check_size(records, reading, i, error))
            return error->code;
        reading->count++;
    }
    return SDBS_OK;
}

void sdbs_reading_free(sdbs_reading *reading) {
    free(reading->records);
    free(reading->chunks);
    free(reading->values);
    *reading = (sdbs_reading){0};
}

/* The stretches that some values take up. NULL if there is no memory. */
static sdbs_extent *stretches_of(sdbs_record_kind kind, const sdbs_value *values, int64_t count) {
    sdbs_extent *stretches = reallocarray(NULL, (size_t)count + 1, sizeof *stretches);
    for (int64_t i = 0; stretches && i < count; i++)
        stretches[i] = stretch_of(kind, &values[i]);
    return stretches;
}

/* The stretches of its file that a chunk needs, to be freed. Lines and TFRecords lie end to end, so
 * their first and last tell. The members of a sample may lie anywhere. */
static sdbs_code chunk_extents(sdbs_records *records, const sdbs_chunk *chunk,
                               sdbs_extent **extents, int64_t *count, sdbs_error *error) {
    const sdbs_record_file *file = &records->files[chunk->file];
    bool is_tar = records->kind == SDBS_TAR_SAMPLES;
    sdbs_reading reading = {0};
    sdbs_code code = SDBS_OK;
    int64_t step = is_tar ? 1 : sdbs_max(1, chunk->rows - 1);
    for (int64_t i = 0; i < chunk->rows && !code; i += step) {
        sdbs_record record = {.file = chunk->file, .number = chunk->first - file->first + i};
        code = find_values(records, &record, &reading, error);
    }
    if (!code && !(*extents = stretches_of(records->kind, reading.values, reading.value_count)))
        code = sdbs_fail_memory(error);
    if (!code)
        *count = sdbs_merge_extents(*extents, reading.value_count,
                                    is_tar ? SDBS_WIDEST_FETCHED_GAP : INT64_MAX);
    sdbs_reading_free(&reading);
    return code;
}

static sdbs_code fetch(sdbs_records *records, int64_t file, const sdbs_extent *extents,
                       int64_t count, sdbs_loaded *loaded, sdbs_error *error) {
    sdbs_fetched *fetched = sdbs_fetched_new(extents, count);
    if (!fetched)
        return sdbs_fail_memory(error);
    int64_t bytes = 0;
    for (int64_t i = 0; i < count; i++)
        bytes += extents[i].size;
    *loaded = (sdbs_loaded){fetched, bytes};
    sdbs_host_enter();
    sdbs_code code = records->calls->fetch(records->host, file, fetched->extents, count,
                                           &fetched->handle, error);
    if (code)
        sdbs_fetched_free(fetched);
    else
        records->pool.counts.read_bytes += bytes;
    sdbs_host_leave();
    return code;
}

static sdbs_code load_chunk(void *owner, int64_t number, sdbs_loaded *loaded, sdbs_error *error) {
    sdbs_records *records = owner;
    const sdbs_chunk *chunk = &records->pool.chunks[number];
    sdbs_record_file *file = &records->files[chunk->file];
    if (file->access == SDBS_WHOLE_FILE) {
        const sdbs_index *index = file->index;
        sdbs_extent whole = {.size = index->summary.content_bytes};
        sdbs_code code = fetch(records, chunk->file, &whole, 1, loaded, error);
        loaded->bytes = chunk->bytes;
        return code;
    }
    sdbs_extent *extents = NULL;
    int64_t count = 0;
    sdbs_code code = chunk_extents(records, chunk, &extents, &count, error);
    if (!code)
        code = file->access == SDBS_IN_PLACE
                   ? sdbs_local_advise(&file->local, extents, count, error)
                   : fetch(records, chunk->file, extents, count, loaded, error);
    free(extents);
    return code;
}

/* What some records of one file need from it. */
typedef struct request {
    sdbs_extent *extents;
    int64_t count;
    int64_t capacity;
    uint8_t *frames; /* for each value of the reading */
} request;

static sdbs_code request_value(request *wanted, sdbs_record_kind kind, const sdbs_value *value,
                               uint8_t *frame, sdbs_error *error) {
    const sdbs_tar_content *content = &value->member.content;
    if (!sdbs_grow(&wanted->extents, &wanted->capacity, wanted->count + content->piece_count + 3,
                   sizeof *wanted->extents) ||
        !wanted->extents)
        return sdbs_fail_memory(error);
    sdbs_extent *next = wanted->extents + wanted->count;
    int64_t start = stretch_of(kind, value).offset, offset = content->offset;
    if (start < offset)
        *next++ = (sdbs_extent){start, offset - start, frame};
    if (content->stored < content->size)
        memset(value->data, 0, (size_t)content->size);
    if (content->piece_count == 0 && content->stored)
        *next++ = (sdbs_extent){offset, content->stored, value->data};
    for (int64_t i = 0; i < content->piece_count; i++) {
        sdbs_piece piece = sdbs_index_piece(&value->member, i);
        *next++ = (sdbs_extent){offset, piece.size, value->data + piece.at};
        offset += piece.size;
    }
    if (kind == SDBS_TFRECORDS)
        *next++ = (sdbs_extent){offset + content->stored, SDBS_TFRECORD_TRAILER,
                                frame + SDBS_TFRECORD_HEADER};
    wanted->count = next - wanted->extents;
    return SDBS_OK;
}

static sdbs_code request_records(const sdbs_records *records, const sdbs_reading *reading,
                                 const int64_t *numbers, int64_t count, request *wanted,
                                 sdbs_error *error) {
    wanted->count = 0;
    for (int64_t i = 0; i < count; i++) {
        const sdbs_record *record = &reading->records[numbers[i]];
        for (int64_t v = record->first_value; v < record->first_value + record->value_count; v++) {
            if (request_value(wanted, records->kind, &reading->values[v],
                              wanted->frames + v * frame_bytes(records->kind), error))
                return error->code;
        }
    }
    return SDBS_OK;
}

/* For a few rows of a remote chunk that would be gone again before its other rows are wanted. */
static sdbs_code fetch_rows(sdbs_records *records, int64_t file, const request *wanted,
                            sdbs_error *error) {
    sdbs_extent *merged = reallocarray(NULL, (size_t)wanted->count, sizeof *merged);
    if (!merged)
        return sdbs_fail_memory(error);
    memcpy(merged, wanted->extents, (size_t)wanted->count * sizeof *merged);
    int64_t count = sdbs_merge_extents(merged, wanted->count, SDBS_WIDEST_FETCHED_GAP);
    records->pool.counts.requests += count;
    sdbs_loaded loaded = {0};
    sdbs_code code = fetch(records, file, merged, count, &loaded, error);
    free(merged);
    if (code)
        return code;
    code = sdbs_fetched_copy(loaded.value, wanted->extents, wanted->count, error);
    sdbs_fetched_free(loaded.value);
    sdbs_host_leave();
    return code;
}

/* From a remote or compressed file. */
static sdbs_code serve(sdbs_records *records, int64_t chunk, int64_t rows, bool in_order,
                       const request *wanted, sdbs_error *error) {
    sdbs_pool *pool = &records->pool;
    int64_t number = pool->chunks[chunk].file;
    const sdbs_record_file *file = &records->files[number];
    if (file->access == SDBS_BY_RANGE && !in_order && !pool->holds_all &&
        !sdbs_pool_expects(pool, chunk))
        return fetch_rows(records, number, wanted, error);
    void *fetched;
    if (sdbs_pool_enter(pool, chunk, &fetched, error))
        return error->code;
    sdbs_host_leave();
    sdbs_code code = sdbs_fetched_copy(fetched, wanted->extents, wanted->count, error);
    sdbs_pool_leave(pool, chunk, rows);
    return code;
}

static sdbs_code fill(sdbs_records *records, sdbs_reading *reading, request *wanted,
                      sdbs_error *error) {
    sdbs_pool *pool = &records->pool;
    const int64_t *chunks = reading->chunks;
    int64_t count = reading->count, *order = sdbs_group(chunks, count);
    if (!order) {
        reading->count = 0;
        return sdbs_fail_memory(error);
    }
    sdbs_pool_expect_all(pool, chunks, count);
    sdbs_local_reader local;
    local.since = pool->pass_started;
    local.count = 0;
    sdbs_code code = SDBS_OK;
    for (int64_t first = 0, end; first < count && !code; first = end) {
        end = sdbs_group_end(chunks, order, first, count);
        /* All the records before this group's first are in earlier groups. */
        int64_t record = order[first];
        sdbs_record_file *file = &records->files[reading->records[record].file];
        code = request_records(records, reading, order + first, end - first, wanted, error);
        if (!code && wanted->count && file->access == SDBS_IN_PLACE) {
            code = sdbs_local_request(&local, &file->local, wanted->extents, wanted->count, record,
                                      error);
            record = local.failed;
        } else if (!code && wanted->count) {
            code = serve(records, chunks[record], end - first, reading->in_order, wanted, error);
        }
        if (code)
            reading->count = record;
    }
    if (sdbs_local_flush(&local, error)) {
        reading->count = local.failed;
        code = error->code;
    }
    free(order);
    return code;
}

static sdbs_code not_as_indexed(sdbs_error *error) {
    return sdbs_fail(error, SDBS_CORRUPT,
                     "the file is not as it was when it was indexed, although it has the same size "
                     "and time: restore it, or touch it so that it is indexed again");
}

/* Cuts the line end off. What follows it must be what the index says: nothing, or blank lines. */
static sdbs_code check_line(const sdbs_records *records, const sdbs_index *index, sdbs_value *value,
                            sdbs_error *error) {
    size_t size = (size_t)value->size;
    bool is_last = value->member.content.offset + value->size == index->summary.content_bytes;
    const uint8_t *lf = memchr(value->data, '\n', size), *end = value->data + size;
    const uint8_t *cr = memchr(value->data, '\r', lf ? (size_t)(lf - value->data) : size);
    const uint8_t *stop = cr ? cr : lf ? lf : end;
    bool ends_well = is_last || end[-1] == '\n' || end[-1] == '\r';
    bool is_one = end - stop <= 1 || (end - stop == 2 && cr && lf) || index->summary.omitted;
    if (!ends_well || !is_one)
        return not_as_indexed(error);
    value->size = stop - value->data;
    size_t good =
        records->is_utf8 ? sdbs_utf8_prefix((sdbs_bytes){value->data, value->size}) : size;
    if (good < (size_t)value->size)
        return sdbs_fail(error, SDBS_CORRUPT,
                         "byte 0x%02x at position %zu is not UTF-8: %s, or compression= if the "
                         "file is compressed",
                         value->data[good], good,
                         records->kind == SDBS_LINES ? "pass its encoding=" : "use UTF-8");
    return SDBS_OK;
}

static sdbs_code check_value(const sdbs_records *records, const sdbs_record *record,
                             sdbs_value *value, const uint8_t *frame, sdbs_error *error) {
    if (records->kind == SDBS_TAR_SAMPLES)
        return sdbs_crc32c(0, frame, SDBS_TAR_BLOCK) == value->member.content.check
                   ? SDBS_OK
                   : not_as_indexed(error);
    if (records->kind != SDBS_TFRECORDS)
        return check_line(records, records->files[record->file].index, value, error);
    size_t length;
    if (sdbs_tfrecord_length(frame, SDBS_MAX_ROW_BYTES, false, &length, error))
        return error->code;
    if (length != (size_t)value->size)
        return not_as_indexed(error);
    return sdbs_tfrecord_check((sdbs_bytes){value->data, length}, frame + SDBS_TFRECORD_HEADER,
                               error);
}

static sdbs_code check_records(sdbs_records *records, sdbs_reading *reading, const uint8_t *frames,
                               sdbs_error *error) {
    int64_t frame = frame_bytes(records->kind), read = 0, delivered = 0;
    for (int64_t i = 0; i < reading->count; i++) {
        const sdbs_record *record = &reading->records[i];
        for (int64_t v = record->first_value; v < record->first_value + record->value_count; v++) {
            sdbs_value *value = &reading->values[v];
            if (check_value(records, record, value, frames + v * frame, error))
                return stop_at(records, reading, i, error);
            int64_t size = value->member.content.stored + frame;
            delivered += size;
            read += records->files[record->file].access == SDBS_IN_PLACE ? size : 0;
        }
    }
    records->pool.counts.read_bytes += read;
    records->pool.counts.delivered_bytes += delivered;
    return SDBS_OK;
}

sdbs_code sdbs_records_read(sdbs_records *records, sdbs_reading *reading, sdbs_error *error) {
    request wanted = {.frames =
                          malloc((size_t)(reading->value_count * frame_bytes(records->kind)) + 1)};
    if (!wanted.frames) {
        reading->count = 0;
        return sdbs_fail_memory(error);
    }
    sdbs_host_leave();
    /* A record that fails its check comes before any that could not be read. */
    sdbs_error unread = {0};
    fill(records, reading, &wanted, &unread);
    sdbs_code code = check_records(records, reading, wanted.frames, error);
    if (!code && unread.code)
        code = sdbs_error_move(error, &unread);
    sdbs_error_clear(&unread);
    free(wanted.extents);
    free(wanted.frames);
    return code;
}

static sdbs_code warn(void *owner, sdbs_error *error) {
    const sdbs_records *records = owner;
    sdbs_host_enter();
    return records->calls->warn(records->host, error);
}

static void destroy(void *owner) {
    sdbs_records *records = owner;
    for (int64_t i = 0; i < records->file_count; i++)
        sdbs_local_close(&records->files[i].local);
    sdbs_host_release(records->host);
    free(records->files);
    free(records);
}

/* The host unpacks a file that is too large for memory to disk. The pool then keeps up to four. */
static int64_t weight(const sdbs_index *index, int64_t memory) {
    return index->summary.content_bytes <= memory ? index->summary.content_bytes
                                                  : sdbs_max(1, memory / 4);
}

sdbs_code sdbs_records_start(sdbs_records *records, int64_t memory, int threads,
                             sdbs_error *error) {
    static const sdbs_pool_owner calls = {load_chunk, sdbs_fetched_free, warn, destroy};
    size_t count = 0;
    for (int64_t i = 0; i < records->file_count; i++)
        count += (size_t)((sdbs_index *)records->files[i].index)->summary.chunks;
    sdbs_chunk *chunks = reallocarray(NULL, count + 1, sizeof *chunks), *next = chunks;
    if (!chunks)
        return sdbs_fail_memory(error);
    for (int64_t i = 0, first = 0; i < records->file_count; i++) {
        sdbs_record_file *file = &records->files[i];
        const sdbs_index *index = file->index;
        file->first = first;
        first += index->summary.records;
        for (int64_t c = 0; c < index->summary.chunks; c++) {
            sdbs_index_chunk chunk = sdbs_index_chunk_at(index, c);
            *next++ = (sdbs_chunk){
                .rows = chunk.records,
                .bytes = file->access == SDBS_WHOLE_FILE ? weight(index, memory) : chunk.bytes,
                .file = i,
                .kept = file->access != SDBS_IN_PLACE,
            };
        }
    }
    sdbs_pool_init(&records->pool, chunks, (int64_t)count, memory, threads, &calls, records);
    return SDBS_OK;
}
