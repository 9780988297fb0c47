#include "core/formats/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "core/base/grow.h"
#include "core/base/limits.h"
#include "core/base/sorted.h"
#include "core/base/wait.h"

#define SMALLEST_WINDOW INT64_C(4096)
#define LARGEST_WINDOW (INT64_C(128) << 10)
#define GROUP 64    /* bytes that are searched for line ends at once */
#define STRIDE 1024 /* bytes for whose lines room is made at once */
#define MANY_RECORDS (INT64_C(1) << 19)
#define ROOM_FOR_MANY (INT64_C(1) << 23)

void sdbs_scan_init(sdbs_scan *scan, sdbs_record_kind kind, int64_t start) {
    *scan = (sdbs_scan){.position = start, .line_start = start, .window = SMALLEST_WINDOW};
    scan->draft.summary.kind = kind;
    scan->tfrecords.limit = scan->tar.input.limit = SDBS_MAX_ROW_BYTES;
}

void sdbs_scan_free(sdbs_scan *scan) {
    sdbs_index_draft_free(&scan->draft);
    sdbs_framer_free(&scan->tfrecords);
    sdbs_tar_free(&scan->tar);
    sdbs_catalog_free(&scan->catalog);
}

void sdbs_scan_place(const sdbs_scan *scan, char *text, size_t size) {
    const sdbs_index_summary *summary = &scan->draft.summary;
    bool inside = scan->position < scan->record_end;
    if (summary->kind == SDBS_TAR_SAMPLES)
        (void)snprintf(text, size, "byte %" PRId64, scan->tar.start);
    else if (summary->kind == SDBS_TFRECORDS)
        (void)snprintf(text, size, "byte %" PRId64 " (record %" PRId64 ")",
                       inside ? scan->draft.offsets[summary->records - 1] : scan->record_end,
                       summary->records + !inside);
    else
        (void)snprintf(text, size, "line %" PRId64, summary->records + summary->omitted + 1);
}

static sdbs_code with_place(const sdbs_scan *scan, sdbs_code code, sdbs_error *error) {
    if (code != SDBS_CORRUPT)
        return code;
    char place[64];
    sdbs_error cause = *error;
    sdbs_scan_place(scan, place, sizeof place);
    return sdbs_fail(error, code, "%s: %s", place, cause.message);
}

static void prefer_huge_pages(void *memory, int64_t size) {
#ifdef MADV_HUGEPAGE
    uintptr_t lead = (uintptr_t)memory % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((char *)memory - lead, (size_t)size + lead, MADV_HUGEPAGE);
#else
    (void)memory, (void)size;
#endif
}

/* Makes room for `more` records, and for the offset that follows the last.
 *
 * With short lines, most of the time would go to page faults and to copying as the array doubles.
 * So a long array jumps to a size that malloc maps by itself, where unused room costs nothing. */
static inline sdbs_code reserve(sdbs_index_draft *draft, int64_t more, sdbs_error *error) {
    int64_t needed = draft->summary.records + more + 1;
    if (needed <= draft->offset_capacity)
        return SDBS_OK;
    bool many = needed > MANY_RECORDS;
    if (!sdbs_grow(&draft->offsets, &draft->offset_capacity,
                   many ? sdbs_max(needed, ROOM_FOR_MANY) : needed, sizeof *draft->offsets))
        return sdbs_fail_memory(error);
    if (many)
        prefer_huge_pages(draft->offsets, draft->offset_capacity * (int64_t)sizeof *draft->offsets);
    return SDBS_OK;
}

/* What Python's str.strip removes, by its bytes in UTF-8. */
static bool is_space(uint32_t letter) {
    return (letter >= 0x09 && letter <= 0x0d) || (letter >= 0x1c && letter <= 0x20) ||
           letter == 0xc285 || letter == 0xc2a0 || letter == 0xe19a80 ||
           (letter >= 0xe28080 && letter <= 0xe2808a) || letter == 0xe280a8 || letter == 0xe280a9 ||
           letter == 0xe280af || letter == 0xe2819f || letter == 0xe38080;
}

static bool may_become_space(uint32_t letter) {
    return letter == 0xc2 || (letter >= 0xe1 && letter <= 0xe3) ||
           (letter >= 0xe180 && letter <= 0xe3bf);
}

/* Looks at the line's part in `block`, before `end`, until something is not a space. */
static void seek_content(sdbs_scan *scan, const uint8_t *block, int64_t end) {
    int64_t at = sdbs_max(0, scan->line_start - scan->position);
    for (; at < end && !scan->has_content; at++) {
        scan->letter = scan->letter << 8U | block[at];
        if (is_space(scan->letter))
            scan->letter = 0;
        else
            scan->has_content = !may_become_space(scan->letter);
    }
}

/* A JSON line has ended. */
static bool was_blank(sdbs_scan *scan, const uint8_t *block, int64_t end) {
    seek_content(scan, block, end);
    bool blank = !scan->has_content && !scan->letter;
    scan->has_content = false;
    scan->letter = 0;
    scan->draft.summary.omitted += blank;
    return blank;
}

/* A bit for each LF among at most GROUP bytes, and for each `other`, which is CR or LF again. */
static inline uint64_t line_ends(const uint8_t *data, int64_t size, uint8_t other) {
    uint64_t ends = 0;
#ifdef __SSE2__
    if (size >= GROUP) {
        __m128i parts[GROUP / 16], least = _mm_set1_epi8(-1);
        for (size_t i = 0; i < GROUP / 16; i++) {
            parts[i] = _mm_loadu_si128((const __m128i *)data + i);
            least = _mm_min_epu8(least, parts[i]);
        }
        /* Most groups have no byte as low as a CR. */
        if (!_mm_movemask_epi8(_mm_cmpeq_epi8(least, _mm_min_epu8(least, _mm_set1_epi8('\r')))))
            return 0;
        for (size_t i = 0; i < GROUP / 16; i++) {
            __m128i found = _mm_or_si128(_mm_cmpeq_epi8(parts[i], _mm_set1_epi8('\n')),
                                         _mm_cmpeq_epi8(parts[i], _mm_set1_epi8((char)other)));
            ends |= (uint64_t)_mm_movemask_epi8(found) << (16 * i);
        }
        return ends;
    }
#endif
    size = sdbs_min(size, GROUP);
    uint8_t least = UINT8_MAX;
    for (int64_t i = 0; i < size; i++)
        least = data[i] < least ? data[i] : least;
    for (int64_t i = 0; least <= '\r' && i < size; i++)
        ends |= (uint64_t)(data[i] == '\n' || data[i] == other) << i;
    return ends;
}

/* Ends the lines at the bits of `ends`, which count from byte `group` of the block. */
static inline void end_lines(sdbs_scan *scan, const uint8_t *block, int64_t group, uint64_t ends) {
    sdbs_index_summary *summary = &scan->draft.summary;
    int64_t *next = scan->draft.offsets + summary->records;
    int64_t position = scan->position, start = scan->line_start;
    bool after_cr = scan->after_cr, is_json = summary->kind == SDBS_JSON_LINES;
    for (; ends; ends &= ends - 1) {
        int64_t end = group + __builtin_ctzll(ends);
        bool is_cr = block[end] == '\r';
        if (is_cr || !after_cr || position + end != start) {
            *next = start;
            next += !is_json || !was_blank(scan, block, end);
        }
        after_cr = is_cr;
        scan->line_start = start = position + end + 1;
    }
    scan->after_cr = after_cr;
    summary->records = next - scan->draft.offsets;
}

/* The same for the usual block of text, which has no CR and follows none. */
static sdbs_code end_plain_lines(sdbs_scan *scan, sdbs_bytes block, sdbs_error *error) {
    int64_t size = (int64_t)block.size, position = scan->position, start = scan->line_start;
    for (int64_t group = 0; group < size;) {
        if (reserve(&scan->draft, STRIDE, error))
            return error->code;
        int64_t *next = scan->draft.offsets + scan->draft.summary.records;
        for (int64_t stop = sdbs_min(size, group + STRIDE); group < stop; group += GROUP) {
            uint64_t ends = line_ends(block.data + group, size - group, '\n');
            for (; ends; ends &= ends - 1) {
                *next++ = start;
                start = position + group + __builtin_ctzll(ends) + 1;
            }
        }
        scan->draft.summary.records = next - scan->draft.offsets;
    }
    scan->line_start = start;
    scan->position += size;
    return SDBS_OK;
}

static sdbs_code feed_lines(sdbs_scan *scan, sdbs_bytes block, sdbs_error *error) {
    if (scan->draft.summary.kind == SDBS_LINES && !scan->after_cr &&
        !memchr(block.data, '\r', block.size))
        return end_plain_lines(scan, block, error);
    int64_t size = (int64_t)block.size;
    for (int64_t group = 0; group < size; group += GROUP) {
        uint64_t ends = line_ends(block.data + group, size - group, '\r');
        if (!ends)
            continue;
        if (reserve(&scan->draft, GROUP, error))
            return error->code;
        end_lines(scan, block.data, group, ends);
    }
    if (scan->draft.summary.kind == SDBS_JSON_LINES)
        seek_content(scan, block.data, size);
    scan->position += size;
    return SDBS_OK;
}

static sdbs_code feed_tfrecords(sdbs_scan *scan, sdbs_bytes block, sdbs_error *error) {
    sdbs_framer *framer = &scan->tfrecords;
    sdbs_index_draft *draft = &scan->draft;
    int64_t end = scan->position + (int64_t)block.size;
    sdbs_framer_feed(framer, block);
    for (;;) {
        sdbs_bytes_take(&framer->block, (size_t)sdbs_scan_skip(scan, (int64_t)framer->block.size));
        const uint8_t *header;
        size_t length;
        sdbs_code code = sdbs_framer_peek(framer, SDBS_TFRECORD_HEADER, &header, error);
        if (code == SDBS_END)
            break;
        if (code || reserve(draft, 1, error) ||
            sdbs_tfrecord_length(header, framer->limit, !draft->summary.records, &length, error))
            return error->code;
        sdbs_framer_pass(framer, SDBS_TFRECORD_HEADER);
        draft->offsets[draft->summary.records++] = scan->record_end;
        scan->position = scan->record_end + SDBS_TFRECORD_HEADER;
        scan->record_end = scan->position + (int64_t)length + SDBS_TFRECORD_TRAILER;
    }
    scan->position = end;
    return SDBS_OK;
}

static sdbs_code feed_tar(sdbs_scan *scan, sdbs_bytes block, sdbs_error *error) {
    sdbs_tar_event event;
    sdbs_code code;
    sdbs_framer_feed(&scan->tar.input, block);
    scan->position += (int64_t)block.size;
    while (!(code = sdbs_tar_next(&scan->tar, &event, error))) {
        if (event.is_member &&
            sdbs_catalog_add(&scan->catalog, &scan->tar.member, scan->tar.start, error))
            return error->code;
    }
    return code == SDBS_END ? SDBS_OK : code;
}

sdbs_code sdbs_scan_feed(sdbs_scan *scan, sdbs_bytes block, sdbs_error *error) {
    if (block.size == 0)
        return SDBS_OK;
    switch (scan->draft.summary.kind) {
    case SDBS_TAR_SAMPLES:
        return with_place(scan, feed_tar(scan, block, error), error);
    case SDBS_TFRECORDS:
        return with_place(scan, feed_tfrecords(scan, block, error), error);
    default:
        return feed_lines(scan, block, error);
    }
}

int64_t sdbs_scan_skip(sdbs_scan *scan, int64_t most) {
    int64_t size = scan->draft.summary.kind == SDBS_TAR_SAMPLES
                       ? sdbs_tar_skip(&scan->tar, most)
                       : sdbs_min(most, sdbs_max(0, scan->record_end - scan->position));
    scan->position += size;
    return size;
}

sdbs_code sdbs_scan_read(sdbs_scan *scan, int descriptor, int64_t stop, int64_t deadline,
                         sdbs_error *error) {
    uint8_t *buffer = malloc(LARGEST_WINDOW);
    if (!buffer)
        return sdbs_fail_memory(error);
    sdbs_code code = SDBS_OK;
    bool jumping = false;
    while (!code && scan->position < stop) {
        int64_t size = sdbs_min(scan->window, stop - scan->position);
        ssize_t got = pread(descriptor, buffer, (size_t)size, scan->position);
        if (got > 0)
            code = sdbs_scan_feed(scan, (sdbs_bytes){buffer, (size_t)got}, error);
        else if (got == 0)
            code = with_place(
                scan, sdbs_fail(error, SDBS_CORRUPT, "the file shrank while it was read"), error);
        else if (errno != EINTR)
            code = sdbs_fail_system(error, errno, "could not read");
        /* Between large records only the headers are read; among small ones, everything. */
        bool far = !code && sdbs_scan_skip(scan, stop - scan->position) > 2 * SMALLEST_WINDOW;
        scan->window = far ? SMALLEST_WINDOW : sdbs_min(2 * scan->window, LARGEST_WINDOW);
        if (jumping ? scan->window == LARGEST_WINDOW : far) {
            jumping = !jumping;
            posix_fadvise(descriptor, 0, 0, jumping ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL);
        }
        if (sdbs_now_roughly() >= deadline)
            break;
    }
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_NORMAL);
    free(buffer);
    return code;
}

sdbs_code sdbs_scan_join(sdbs_scan *scan, const sdbs_scan *later, sdbs_error *error) {
    sdbs_index_draft *draft = &scan->draft;
    const sdbs_index_summary *more = &later->draft.summary;
    if (reserve(draft, more->records, error))
        return error->code;
    if (more->records)
        memcpy(draft->offsets + draft->summary.records, later->draft.offsets,
               (size_t)more->records * sizeof *draft->offsets);
    draft->summary.records += more->records;
    draft->summary.omitted += more->omitted;
    scan->position = later->position;
    scan->line_start = later->line_start;
    scan->after_cr = later->after_cr;
    scan->has_content = later->has_content;
    scan->letter = later->letter;
    return SDBS_OK;
}

static sdbs_code draft_chunks(sdbs_index_draft *draft, int64_t stretch, sdbs_error *error) {
    const int64_t *offsets = draft->offsets;
    for (int64_t first = 0, count; first < draft->summary.records; first += count) {
        int64_t end = sdbs_add_capped(offsets[first] / stretch * stretch, stretch);
        count = sdbs_rank(offsets + first, draft->summary.records - first, sizeof *offsets, end);
        sdbs_index_chunk chunk = {count, offsets[first + count] - offsets[first]};
        if (sdbs_index_draft_count(draft, true, chunk, error))
            return error->code;
    }
    return SDBS_OK;
}

sdbs_code sdbs_scan_finish(sdbs_scan *scan, int64_t stretch, sdbs_error *error) {
    sdbs_index_draft *draft = &scan->draft;
    draft->summary.content_bytes = scan->position;
    if (draft->summary.kind == SDBS_TAR_SAMPLES) {
        sdbs_code code = with_place(scan, feed_tar(scan, (sdbs_bytes){0}, error), error);
        return code ? code : sdbs_catalog_draft(&scan->catalog, stretch, draft, error);
    }
    if (reserve(draft, 1, error))
        return error->code;
    if (draft->summary.kind != SDBS_TFRECORDS) {
        if (scan->line_start < scan->position &&
            (draft->summary.kind == SDBS_LINES || !was_blank(scan, NULL, 0)))
            draft->offsets[draft->summary.records++] = scan->line_start;
    } else if (scan->position != scan->record_end) {
        int64_t start = scan->position < scan->record_end
                            ? draft->offsets[draft->summary.records - 1]
                            : scan->record_end;
        sdbs_fail(error, SDBS_CORRUPT, "the file is cut off %" PRId64 " bytes into a record",
                  scan->position - start);
        return with_place(scan, SDBS_CORRUPT, error);
    }
    draft->offsets[draft->summary.records] = scan->position;
    return draft_chunks(draft, stretch, error);
}
