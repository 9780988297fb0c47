#include "core/image/markers.h"

#include <string.h>

enum {
    BASELINE = 0xc0,
    PROGRESSIVE = 0xc2,
    HUFFMAN_TABLES = 0xc4,
    RESERVED_FRAME = 0xc8,
    ARITHMETIC_TABLES = 0xcc,
    LAST_FRAME = 0xcf,
    FIRST_RESTART = 0xd0,
    LAST_RESTART = 0xd7,
    START_OF_IMAGE = 0xd8,
    END_OF_IMAGE = 0xd9,
    START_OF_SCAN = 0xda,
    RESTART_INTERVAL = 0xdd,
    FIRST_APPLICATION = 0xe0,
    EXIF = 0xe1,
    LAST_APPLICATION = 0xef,
    COMMENT = 0xfe,
};

#define ORIENTATION_TAG 0x112
#define SHORT_TYPE 3
#define LONG_TYPE 4
#define CUT_OFF "it is cut off before its end marker"
#define STRAY_MARKER "it has a marker where none can be"

static uint32_t number_at(const uint8_t *at, int bytes, bool big_endian) {
    uint32_t number = 0;
    for (int i = 0; i < bytes; i++)
        number = number << 8 | at[big_endian ? i : bytes - 1 - i];
    return number;
}

/* Exif is a small TIFF file: a byte order, and the offset of a list of 12-byte entries. Cameras
 * and editors write much that is broken, which must not cost the picture. */
static int orientation_in(const uint8_t *tiff, size_t size) {
    if (size < 8 || (memcmp(tiff, "MM", 2) != 0 && memcmp(tiff, "II", 2) != 0))
        return 1;
    bool big = tiff[0] == 'M';
    size_t at = number_at(tiff + 4, 4, big);
    if (at > size - 2)
        return 1;
    uint32_t entries = number_at(tiff + at, 2, big);
    for (at += 2; entries && size - at >= 12; entries--, at += 12) {
        uint32_t type = number_at(tiff + at + 2, 2, big);
        if (number_at(tiff + at, 2, big) != ORIENTATION_TAG ||
            (type != SHORT_TYPE && type != LONG_TYPE))
            continue;
        uint32_t value = number_at(tiff + at + 8, type == SHORT_TYPE ? 2 : 4, big);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}

/* Coded data has 0xff only before 0x00. Anything else after it starts a marker. */
static bool starts_marker(const uint8_t *at) {
    return at[0] == 0xff && at[1] != 0x00 && at[1] != 0xff;
}

/* The next marker from `at` on, or NULL. */
static const uint8_t *find_marker(const uint8_t *at, const uint8_t *end) {
    enum { BLOCK = 128 };
    while (end - at >= 2) {
        /* Without a branch inside, this loop becomes vector instructions. */
        for (; end - at > BLOCK; at += BLOCK) {
            uint8_t after_ff = 0;
            for (int i = 0; i < BLOCK; i++)
                after_ff |= (uint8_t)(at[i] == 0xff ? 0xff : 0) & at[i + 1];
            if (after_ff)
                break;
        }
        for (int i = 0; i < BLOCK && end - at >= 2; i++, at++) {
            if (starts_marker(at))
                return at;
        }
    }
    return NULL;
}

typedef struct walk {
    const uint8_t *at, *end;
    sdbs_jpeg *jpeg;
    int frame; /* its marker, or 0 */
    int scans;
    bool has_restarts;
    size_t coded_bytes;
} walk;

static bool is_frame(int marker) {
    return marker >= BASELINE && marker <= LAST_FRAME && marker != HUFFMAN_TABLES &&
           marker != RESERVED_FRAME && marker != ARITHMETIC_TABLES;
}

static bool is_restart(int marker) {
    return marker >= FIRST_RESTART && marker <= LAST_RESTART;
}

static bool starts_segment(int marker) {
    return (marker >= BASELINE && marker <= LAST_FRAME && marker != RESERVED_FRAME) ||
           (marker >= START_OF_SCAN && marker <= RESTART_INTERVAL) ||
           (marker >= FIRST_APPLICATION && marker <= LAST_APPLICATION) || marker == COMMENT;
}

static const char *read_frame(walk *self, int marker, const uint8_t *body, size_t size) {
    if (self->frame)
        return "it has two frame headers";
    if (size < 6 || !body[5] || size != 6 + 3 * (size_t)body[5])
        return "its frame header is malformed";
    sdbs_jpeg *jpeg = self->jpeg;
    self->frame = marker;
    jpeg->height = number_at(body + 1, 2, true);
    jpeg->width = number_at(body + 3, 2, true);
    jpeg->components = body[5];
    jpeg->lossless = marker % 4 == 3;
    jpeg->plain = marker <= PROGRESSIVE && body[0] == 8 && (body[5] == 1 || body[5] == 3);
    return jpeg->width && jpeg->height ? NULL : "its width or height is 0";
}

/* Moves to the marker that ends a scan. Its restart markers count from 0 to 7, over and over. */
static const char *pass_scan(walk *self) {
    if (!self->frame)
        return "it has a scan before its frame header";
    if (++self->scans > SDBS_MAX_JPEG_SCANS)
        return "it has far more scans than any encoder writes";
    const uint8_t *marker = find_marker(self->at, self->end);
    for (unsigned count = 0; marker && is_restart(marker[1]); count++) {
        if (!self->has_restarts)
            return STRAY_MARKER;
        if (marker[1] != FIRST_RESTART + count % 8)
            return "its restart markers are out of order, so a part is missing";
        marker = find_marker(marker + 2, self->end);
    }
    if (!marker)
        return CUT_OFF;
    self->coded_bytes += (size_t)(marker - self->at);
    self->at = marker;
    return NULL;
}

static const char *pass_segment(walk *self, int marker) {
    if (!starts_segment(marker))
        return STRAY_MARKER;
    if (self->end - self->at < 2)
        return CUT_OFF;
    size_t length = number_at(self->at, 2, true);
    if (length > (size_t)(self->end - self->at))
        return CUT_OFF;
    const uint8_t *body = self->at + 2;
    size_t size = length < 2 ? 0 : length - 2;
    self->at = body + size;
    if (marker == EXIF && !self->jpeg->orientation && size >= 6 && !memcmp(body, "Exif\0", 6))
        self->jpeg->orientation = orientation_in(body + 6, size - 6);
    if (marker == RESTART_INTERVAL)
        self->has_restarts = size >= 2 && number_at(body, 2, true);
    if (marker == START_OF_SCAN)
        return pass_scan(self);
    return is_frame(marker) ? read_frame(self, marker, body, size) : NULL;
}

bool sdbs_is_jpeg(const uint8_t *data, size_t size) {
    return size >= 3 && data[0] == 0xff && data[1] == START_OF_IMAGE && data[2] == 0xff;
}

const char *sdbs_jpeg_inspect(const uint8_t *data, size_t size, sdbs_jpeg *jpeg) {
    *jpeg = (sdbs_jpeg){.data = data, .size = size};
    walk self = {.at = data + 2, .end = data + size, .jpeg = jpeg};
    for (;;) {
        /* Padding between the headers is common. After a scan it means that what looked like a
         * segment was damaged data. */
        if (self.scans && self.at < self.end && *self.at != 0xff)
            return STRAY_MARKER;
        const uint8_t *marker = find_marker(self.at, self.end);
        if (!marker)
            return CUT_OFF;
        if (marker[1] == END_OF_IMAGE)
            break;
        self.at = marker + 2;
        const char *damage = pass_segment(&self, marker[1]);
        if (damage)
            return damage;
    }
    if (!jpeg->orientation)
        jpeg->orientation = 1;
    if (!self.scans)
        return "it ends without a picture";
    /* Huffman codes need a bit or more for each block of 64 pixels. */
    if (self.frame <= PROGRESSIVE &&
        (int64_t)self.coded_bytes * 8 < jpeg->width * jpeg->height / 128)
        return "it has too little data for the size that it claims";
    return NULL;
}
