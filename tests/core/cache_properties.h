/* What must hold of a stored cache whatever has happened to its files: for a test and a fuzzer. */
#ifndef SDBS_TESTS_CACHE_PROPERTIES_H
#define SDBS_TESTS_CACHE_PROPERTIES_H

#include "cache_rows.h"
#include "core/base/crc32c.h"
#include "core/base/numbers.h"
#include "core/codec/leaves.h"

enum { STORED_ROWS = 24, FILES = 3, MOST_FILE_BYTES = 8192, WRITER = 5, EDIT_BYTES = 4 };

typedef struct image {
    char bytes[FILES][MOST_FILE_BYTES];
    int64_t sizes[FILES];
} image;

static inline int open_in_cache(sdbs_store_options options, int which, int flags) {
    static const char *const names[FILES] = {SDBS_HEADER_FILE, SDBS_INDEX_FILE, SDBS_ROWS_FILE};
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", options.folder, names[which]);
    int file = open(path, flags, 0600);
    CHECK(file >= 0);
    return file;
}

static inline sdbs_store_options stored_options(bool stream) {
    return options_for(stream ? "b" : "a", stream ? SDBS_STREAM : STORED_ROWS);
}

static inline const image *good_image(bool stream) {
    static image images[2];
    image *good = &images[stream];
    if (good->sizes[0])
        return good;
    sdbs_store *store = open_store(stored_options(stream));
    for (int64_t position = 0; position < STORED_ROWS; position++)
        CHECK(add_row(store, position, WRITER) == SDBS_OK);
    CHECK(!stream || sdbs_store_finish(store, &(sdbs_error){0}) == SDBS_OK);
    sdbs_store_close(store);
    for (int which = 0; which < FILES; which++) {
        int file = open_in_cache(stored_options(stream), which, O_RDONLY);
        good->sizes[which] = read(file, good->bytes[which], MOST_FILE_BYTES);
        close(file);
    }
    return good;
}

/* An edit is a file and an action, a place in that file, and a byte. */
static inline void edit(image *files, const uint8_t *how) {
    int which = how[0] % FILES;
    /* A header's fields are at its start. */
    int64_t span = which == 0 && how[0] < 192 ? 64 : files->sizes[which];
    int64_t at = (how[1] * 256 + how[2]) % (span + 1);
    char *bytes = files->bytes[which];
    switch (how[0] / FILES % 4) {
    case 0:
        files->sizes[which] = at;
        break;
    case 1:
        memmove(bytes + at, bytes + how[3] * 8L, 8);
        break;
    default:
        bytes[at] = (char)(bytes[at] ^ how[3]);
    }
}

/* Makes the checksums agree with the edits, so that the code behind them is reached too. */
static inline void forge(image *files) {
    uint32_t checksum = sdbs_crc32c(0, files->bytes[0] + 4, sizeof(sdbs_header) - 4);
    memcpy(files->bytes[0], &checksum, sizeof checksum);
    sdbs_belonging belonging = {0};
    memcpy(&belonging.identity, files->bytes[0] + offsetof(sdbs_header, identity), 8);
    for (; belonging.slot <= STORED_ROWS; belonging.slot++) {
        uint64_t entry;
        memcpy(&entry, files->bytes[1] + 8 * belonging.slot, sizeof entry);
        int64_t left = files->sizes[2] - sdbs_entry_offset(entry);
        char *record = left >= 8 ? files->bytes[2] + sdbs_entry_offset(entry) : NULL;
        if (!record || sdbs_prefix_of(record).bytes < 8 || sdbs_prefix_of(record).bytes > left)
            continue;
        checksum = sdbs_record_checksum(record, belonging);
        memcpy(record, &checksum, sizeof checksum);
        if (belonging.slot == 0)
            belonging.model_checksum = checksum;
    }
}

/* Reads every byte that a batch would. */
static inline void walk_rows(sdbs_store *store) {
    sdbs_store_count(store);
    sdbs_store_is_warm(store);
    for (int64_t position = 0; position < sdbs_min(store->header.rows, 99); position++) {
        const char *record = NULL;
        sdbs_encoded row;
        if (sdbs_store_find(store, &position, 1, &record, &(int64_t){0}, &(sdbs_error){0}) ||
            !record)
            continue;
        CHECK(sdbs_record_read(record, store->model, &row));
        sdbs_leaf *leaves = malloc((size_t)row.form.size * sizeof *leaves);
        int64_t count = sdbs_form_leaves(row.form, leaves), shape[64];
        sdbs_leaf_bytes cell;
        for (int64_t i = 0; i < count && sdbs_leaf_read(&leaves[i], &row, shape, &cell); i++)
            CHECK(cell.data >= record &&
                  cell.data + cell.bytes <= record + sdbs_prefix_of(record).bytes);
        free(leaves);
    }
}

/* Gives how many rows were lost. */
static inline int check_rows(sdbs_store *store, bool stream) {
    int lost = 0;
    for (int64_t position = 0; position < STORED_ROWS; position++) {
        int writer = writer_of(store, position);
        CHECK(writer == WRITER || writer == (stream ? REFUSED : MISS));
        lost += writer != WRITER;
        if (writer == MISS)
            CHECK(add_row(store, position, WRITER) == SDBS_OK &&
                  writer_of(store, position) == WRITER);
    }
    return lost;
}

/* The first byte chooses the kind of cache and whether checksums are forged; the rest are edits.
 * Nothing may crash, and unless it is forged, no row may be wrong. True if damage was noticed. */
static inline bool check_edited_cache(const uint8_t *data, size_t size) {
    static image files;
    bool stream = size && data[0] % 2, forged = size && data[0] / 2 % 2;
    files = *good_image(stream);
    for (size_t at = 1; at + EDIT_BYTES <= size; at += EDIT_BYTES)
        edit(&files, data + at);
    if (forged)
        forge(&files);
    sdbs_store_options options = stored_options(stream);
    for (int which = 0; which < FILES; which++) {
        int file = open_in_cache(options, which, O_WRONLY | O_CREAT);
        CHECK(!sdbs_file_write(file, files.bytes[which], files.sizes[which]));
        CHECK(!ftruncate(file, files.sizes[which]) && !close(file));
    }
    sdbs_store *store = NULL;
    sdbs_error error = {0};
    if (!sdbs_store_inspect(options.folder, &store, &error)) {
        walk_rows(store);
        sdbs_store_close(store);
    }
    if (sdbs_store_open(&options, &store, &error)) {
        CHECK(error.code == SDBS_CORRUPT && (stream || forged));
        return true;
    }
    bool noticed = !forged && check_rows(store, stream);
    if (!store->building)
        walk_rows(store);
    sdbs_store_close(store);
    return noticed;
}

#endif
