#include "core/image/raster.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/numbers.h"

/* An orientation reverses some of the stored axes, and then perhaps swaps them. */
static bool reverses_x(int orientation) {
    return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}

static bool reverses_y(int orientation) {
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

sdbs_reversal sdbs_reversed_when_upright(int orientation) {
    bool x = reverses_x(orientation), y = reverses_y(orientation);
    return sdbs_orientation_swaps_axes(orientation) ? (sdbs_reversal){y, x} : (sdbs_reversal){x, y};
}

sdbs_raster sdbs_raster_upright(sdbs_raster stored, int orientation) {
    if (reverses_x(orientation)) {
        stored.data += (stored.width - 1) * stored.x_step;
        stored.x_step = -stored.x_step;
    }
    if (reverses_y(orientation)) {
        stored.data += (stored.height - 1) * stored.y_step;
        stored.y_step = -stored.y_step;
    }
    if (!sdbs_orientation_swaps_axes(orientation))
        return stored;
    return (sdbs_raster){.data = stored.data,
                         .width = stored.height,
                         .height = stored.width,
                         .x_step = stored.y_step,
                         .y_step = stored.x_step,
                         .channels = stored.channels};
}

sdbs_area sdbs_area_as_stored(sdbs_area upright, int orientation, int64_t width, int64_t height) {
    sdbs_area box = upright;
    if (sdbs_orientation_swaps_axes(orientation))
        box = (sdbs_area){upright.y, upright.x};
    if (reverses_x(orientation))
        box.x.first = width - box.x.first - box.x.count;
    if (reverses_y(orientation))
        box.y.first = height - box.y.first - box.y.count;
    return box;
}

/* Column by column, since in a turned picture it is a column's pixels that are adjacent. */
static inline void gather(sdbs_raster part, size_t channels, sdbs_strip strip) {
    for (int64_t x = 0; x < part.width; x++) {
        for (int row = 0; row < strip.rows; row++)
            memcpy(sdbs_strip_row(strip, row) + (size_t)x * channels,
                   part.data + x * part.x_step + row * part.y_step, channels);
    }
}

static void fill(sdbs_raster part, sdbs_strip strip) {
    if (part.x_step == part.channels) {
        for (int row = 0; row < strip.rows; row++)
            memcpy(sdbs_strip_row(strip, row), part.data + row * part.y_step,
                   (size_t)(part.width * part.channels));
    } else if (part.channels == 3) {
        gather(part, 3, strip);
    } else {
        gather(part, 1, strip);
    }
}

bool sdbs_raster_pour(const sdbs_raster *raster, sdbs_area box, sdbs_row_sink *sink) {
    size_t stride = sdbs_strip_stride(box.x.count, raster->channels);
    void *memory = malloc(63 + (size_t)sdbs_min(box.y.count, SDBS_STRIP_ROWS) * stride);
    if (!memory)
        return false;
    sdbs_raster part = *raster;
    part.width = box.x.count;
    for (int64_t y = 0; y < box.y.count; y += SDBS_STRIP_ROWS) {
        int rows = (int)sdbs_min(box.y.count - y, SDBS_STRIP_ROWS);
        sdbs_strip strip = {sdbs_align_rows(memory), stride, rows};
        part.data = raster->data + box.x.first * part.x_step + (box.y.first + y) * part.y_step;
        fill(part, strip);
        sink->take(sink, strip);
    }
    free(memory);
    return true;
}
