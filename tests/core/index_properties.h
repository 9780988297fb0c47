/* What must hold of the tar parser, the scanner and the index for any bytes at all. The seeded test
 * and the fuzzers share it. */
#ifndef SDBS_TESTS_INDEX_PROPERTIES_H
#define SDBS_TESTS_INDEX_PROPERTIES_H

#include "core/formats/scan.h"
#include "format_properties.h"

#define LARGEST_ARCHIVE ((size_t)64 << 10)
#define TEST_STRETCH 1500

static inline uint8_t next_byte(sdbs_bytes *recipe) {
    return recipe->size ? *sdbs_bytes_take(recipe, 1).data : 0;
}

static inline size_t put_text(uint8_t *to, sdbs_bytes *recipe, size_t most) {
    static const char *const words[] = {"a",  "b", ".x", ".Y",  ".y",  "/",  "../",
                                        "./", ".", "1",  "0\n", "3\n", "5,", "2"};
    size_t size = 0;
    for (size_t count = next_byte(recipe) % most; count; count--) {
        uint8_t letter = next_byte(recipe);
        const char *word = letter < 224 ? words[letter % 14] : (const char[]){(char)letter, 0};
        memcpy(to + size, word, strlen(word));
        size += strlen(word);
    }
    return size;
}

static inline size_t put_pax(uint8_t *to, sdbs_bytes *recipe) {
    static const char *const keys[] = {"path",
                                       "linkpath",
                                       "size",
                                       "GNU.sparse.size",
                                       "GNU.sparse.map",
                                       "GNU.sparse.major",
                                       "GNU.sparse.name",
                                       "GNU.sparse.offset",
                                       "GNU.sparse.numbytes"};
    size_t size = 0;
    for (int count = next_byte(recipe) % 5; count; count--) {
        uint8_t value[32] = {0};
        const char *key = keys[next_byte(recipe) % 9];
        size_t length = 3 + strlen(key) + 1 + put_text(value, recipe, 5) + 1;
        size += (size_t)sprintf((char *)to + size, "%02zu %s=%s\n", length, key, value);
    }
    return size;
}

/* Chance never makes a tar header, so the input is a recipe for members. `archive` is zeroed. */
static inline size_t build_archive(uint8_t *archive, sdbs_bytes recipe) {
    size_t size = 0;
    while (recipe.size && size + 4096 < LARGEST_ARCHIVE) {
        uint8_t *header = archive + size, *data = header + 512;
        uint8_t type = header[156] = (uint8_t)"00000000111225xxgLKS"[next_byte(&recipe) % 20];
        header[put_text(header, &recipe, 3)] = 'a';
        put_text(header + strlen((char *)header), &recipe, 3);
        put_text(header + 157, &recipe, 4);
        size_t stored = type == 'x' ? put_pax(data, &recipe) : put_text(data, &recipe, 8);
        stored =
            strchr("125", type) ? 0 : stored + (type == '0' && next_byte(&recipe) > 200 ? 600 : 0);
        (void)sprintf((char *)header + 124, "%011zo", stored);
        for (size_t field = 0; type == 'S' && field < 2; field++)
            (void)sprintf((char *)header + 386 + 12 * field, "%o", next_byte(&recipe) % 4);
        if (type == 'S')
            (void)sprintf((char *)header + 483, "%o", next_byte(&recipe));
        while (next_byte(&recipe) > 240) {
            size_t at = 2 * (size_t)next_byte(&recipe);
            header[at + next_byte(&recipe) % 2] = next_byte(&recipe);
        }
        unsigned sum = 0;
        memset(header + 148, ' ', 8);
        for (int i = 0; i < 512; i++)
            sum += header[i];
        (void)sprintf((char *)header + 148, "%06o", sum);
        size += 512 + (stored + 511) / 512 * 512;
    }
    return size + 1024;
}

static inline uint64_t fold_bytes(uint64_t hash, sdbs_bytes bytes) {
    return sdbs_hash(hash, sdbs_crc32c(0, bytes.data, bytes.size));
}

/* Data arrives in order, from where the member says that it is stored. Returns a digest of all the
 * members and of how it ended. */
static inline uint64_t parse_tar(sdbs_bytes file, int64_t largest_block, uint64_t seed) {
    sdbs_tar tar = {.input.limit = 4 * TEST_LIMIT};
    sdbs_bytes unread = file;
    sdbs_error error = {0};
    sdbs_code code = SDBS_END;
    sdbs_tar_event event;
    uint64_t digest = 0;
    int64_t reached = 0, stored = 0;
    while (code == SDBS_END && !tar.input.ended) {
        size_t size =
            (size_t)sdbs_min(1 + random_below(&seed, largest_block), (int64_t)unread.size);
        uint8_t *block = copy_of(sdbs_bytes_take(&unread, size));
        sdbs_framer_feed(&tar.input, (sdbs_bytes){block, size});
        const sdbs_tar_content *content = &tar.member.content;
        while ((code = sdbs_tar_next(&tar, &event, &error)) == SDBS_OK) {
            if (event.is_member) {
                digest = fold_bytes(fold_bytes(digest, tar.member.name), tar.member.link);
                digest = sdbs_hash(sdbs_hash(digest, (uint64_t)content->offset),
                                   (uint64_t)content->size);
                CHECK(content->check == sdbs_crc32c(0, file.data + content->offset - 512, 512));
                reached = stored = 0;
                continue;
            }
            CHECK(event.at >= reached && event.data.size > 0);
            CHECK(!memcmp(event.data.data, file.data + content->offset + stored, event.data.size));
            reached = event.at + (int64_t)event.data.size;
            stored += (int64_t)event.data.size;
            CHECK(reached <= content->size && stored <= content->stored);
        }
        free(block);
    }
    CHECK(code == SDBS_END || code == SDBS_CORRUPT);
    digest = sdbs_hash(sdbs_hash(digest, code), (uint64_t)tar.start);
    sdbs_tar_free(&tar);
    return digest;
}

/* The index's image, to be freed; or no data if the file is damaged. */
static inline sdbs_bytes scan_file(sdbs_record_kind kind, sdbs_bytes file, int64_t largest_block,
                                   bool skipping, uint64_t seed) {
    sdbs_scan scan;
    sdbs_scan_init(&scan, kind, 0);
    sdbs_error error = {0};
    sdbs_code code = SDBS_OK;
    while (file.size && !code) {
        size_t size = (size_t)sdbs_min(1 + random_below(&seed, largest_block), (int64_t)file.size);
        uint8_t *block = copy_of(sdbs_bytes_take(&file, size));
        code = sdbs_scan_feed(&scan, (sdbs_bytes){block, size}, &error);
        free(block);
        if (skipping && !code)
            sdbs_bytes_take(&file, (size_t)sdbs_scan_skip(&scan, (int64_t)file.size));
    }
    sdbs_bytes image = {0};
    if (!code && !(code = sdbs_scan_finish(&scan, TEST_STRETCH, &error))) {
        size_t head_size = (size_t)sdbs_index_draft_head_size(&scan.draft);
        int64_t body_size;
        uint8_t *head = malloc(head_size);
        CHECK(head);
        uint8_t *body = sdbs_index_draft_seal(&scan.draft, head, &body_size);
        CHECK(body);
        image.size = head_size + (size_t)body_size;
        uint8_t *data = realloc(head, image.size);
        CHECK(data);
        memcpy(data + head_size, body, (size_t)body_size);
        free(body);
        image.data = data;
    }
    CHECK(code == SDBS_OK || (code == SDBS_CORRUPT && !strncmp(error.message, "byte ", 5)));
    sdbs_scan_free(&scan);
    return image;
}

/* Looks up every record. With `file`, each must be right; without, within bounds or refused. */
static inline sdbs_code look_up_all(sdbs_bytes image, const sdbs_bytes *file) {
    sdbs_index index = {0};
    sdbs_error error = {0};
    sdbs_code code = sdbs_index_view(&index, image, &error);
    int64_t end = index.summary.content_bytes, start, stop;
    sdbs_bytes rest = file ? *file : (sdbs_bytes){0}, key, members, record;
    for (int64_t i = 0; !code && i < index.summary.records; i++) {
        if (index.summary.kind != SDBS_TAR_SAMPLES) {
            if ((code = sdbs_index_span(&index, i, &start, &stop, &error)))
                break;
            CHECK(0 <= start && start < stop && stop <= end);
            if (file && index.summary.kind == SDBS_LINES) {
                CHECK(rest.data == file->data + start && model_line(&rest, &record) != SDBS_END);
                CHECK(rest.data == file->data + stop);
            }
            if (file && index.summary.kind == SDBS_TFRECORDS)
                CHECK(sdbs_little_endian_64(file->data + start) == (uint64_t)(stop - start - 16));
            continue;
        }
        code = sdbs_index_sample(&index, i, &key, &members, &error);
        for (sdbs_index_member member; !code && members.size;) {
            if ((code = sdbs_index_next_member(&index, &members, &member, &error)))
                break;
            sdbs_tar_content content = member.content;
            CHECK(content.offset >= 512 && content.offset + content.stored <= end);
            CHECK(content.stored <= content.size && fold_bytes(fold_bytes(1, key), member.suffix));
            CHECK(!file || content.check == sdbs_crc32c(0, file->data + content.offset - 512, 512));
        }
    }
    CHECK(!file || (!code && end == (int64_t)file->size));
    CHECK(!file || index.summary.kind != SDBS_LINES || rest.size == 0);
    sdbs_index_free(&index);
    return code;
}

/* However the file arrives, it gets the same index, and a right one. Returns that. */
static inline sdbs_bytes check_scan(sdbs_record_kind kind, sdbs_bytes file, uint64_t seed) {
    sdbs_bytes whole = scan_file(kind, file, INT64_MAX / 2, false, 1);
    sdbs_bytes cut = scan_file(kind, file, 1L << random_below(&seed, 11), seed % 2, seed);
    CHECK(sdbs_bytes_equal(whole, cut));
    if (whole.data)
        look_up_all(whole, &file);
    free((void *)cut.data);
    return whole;
}

/* Returns whether the archive was read to its end. */
static inline bool check_tar(sdbs_bytes recipe, uint64_t seed) {
    uint8_t *archive = calloc(1, LARGEST_ARCHIVE);
    CHECK(archive);
    sdbs_bytes file = {archive, build_archive(archive, recipe)};
    if (seed % 8 == 0)
        file.size = (size_t)random_below(&seed, (int64_t)file.size);
    CHECK(parse_tar(file, INT64_MAX / 2, 1) == parse_tar(file, 8L << random_below(&seed, 8), seed));
    sdbs_bytes image = check_scan(SDBS_TAR_SAMPLES, file, seed);
    free((void *)image.data);
    free(archive);
    return image.data;
}

/* Makes right the checksums of an index with one page, wherever its fields now put them. */
static inline void repair_index(uint8_t *image, size_t size) {
    uint64_t body = sdbs_little_endian_64(image + 64);
    if (body > size - 80)
        return;
    uint8_t *end = image + size - body;
    sdbs_put_little_endian(end - 8, sdbs_crc32c(0, end, body), 4);
    sdbs_put_little_endian(end - 4, sdbs_crc32c(0, image, (size_t)(end - 4 - image)), 4);
}

/* The input's first bytes say what to index and how to edit the index. An edit is noticed; and one
 * with right checksums leads nowhere outside the index or the file. Returns whether that was read.
 */
static inline bool check_edited_index(sdbs_bytes input, uint64_t seed) {
    sdbs_record_kind kind = next_byte(&input) % SDBS_RECORD_KINDS;
    sdbs_bytes edits =
        sdbs_bytes_take(&input, (size_t)sdbs_min(3 * (1 + seed % 3), (int64_t)input.size));
    uint8_t *content = calloc(1, LARGEST_ARCHIVE);
    CHECK(content);
    sdbs_bytes file = {content, (size_t)sdbs_min((int64_t)input.size, 4096)};
    if (kind == SDBS_TAR_SAMPLES)
        file.size = build_archive(content, input);
    else if (file.size)
        memcpy(content, input.data, file.size);
    if (kind == SDBS_TFRECORDS)
        repair_checksums(content, file.size);
    sdbs_bytes image = check_scan(kind, file, seed);
    bool read = false;
    if (image.data) {
        uint8_t *edited = copy_of(image);
        while (edits.size) {
            size_t at = next_byte(&edits);
            edited[(at + 256 * (size_t)next_byte(&edits)) % image.size] = next_byte(&edits);
        }
        sdbs_index index = {0};
        sdbs_error error = {0};
        sdbs_bytes view = {edited, image.size};
        CHECK(sdbs_bytes_equal(view, image) ==
              !(sdbs_index_view(&index, view, &error) || sdbs_index_check(&index, &error)));
        sdbs_index_free(&index);
        repair_index(edited, image.size);
        read = !look_up_all(view, NULL);
        free(edited);
    }
    free((void *)image.data);
    free(content);
    return read;
}

#endif
