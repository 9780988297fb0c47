/* How a picture moves: top to bottom, a strip of rows at a time, through a chain of sinks.
 *
 *   decoder or array -> grey -> scale across -> scale down -> writer -> the batch's buffer
 *
 * No step holds a whole picture, so the work stays in the processor's cache at any size. */
#ifndef SDBS_IMAGE_PIXELS_H
#define SDBS_IMAGE_PIXELS_H

#include <stddef.h>
#include <stdint.h>

/* The most rows in a strip. */
#define SDBS_STRIP_ROWS 16
/* Vector code may read and write this many bytes past the end of any row of a strip. */
#define SDBS_ROW_SLACK 32

typedef struct sdbs_interval {
    int64_t first, count;
} sdbs_interval;

typedef struct sdbs_area {
    sdbs_interval x, y;
} sdbs_area;

/* Rows of 8-bit pixels. Their width and channels were agreed when the chain was built. */
typedef struct sdbs_strip {
    uint8_t *data;
    size_t stride;
    int rows;
} sdbs_strip;

/* Each sink is one allocation that starts with this struct, so free() ends it. */
typedef struct sdbs_row_sink sdbs_row_sink;
struct sdbs_row_sink {
    void (*take)(sdbs_row_sink *self, sdbs_strip strip);
    sdbs_row_sink *next;
};

/* The stride that gives rows their slack, and keeps each on a cache line's boundary. */
static inline size_t sdbs_strip_stride(int64_t width, int channels) {
    return ((size_t)width * (size_t)channels + SDBS_ROW_SLACK + 63) / 64 * 64;
}

static inline uint8_t *sdbs_strip_row(sdbs_strip strip, int64_t row) {
    return strip.data + (size_t)row * strip.stride;
}

/* The first cache line's boundary at or after `memory`, for which 63 bytes must be spare. */
static inline uint8_t *sdbs_align_rows(void *memory) {
    return (uint8_t *)memory + (-(uintptr_t)memory & 63U);
}

#endif
