#include "core/image/convert.h"

#include <string.h>

#include "core/base/numbers.h"

typedef struct writer {
    sdbs_row_sink sink;
    const sdbs_kernels *kernels;
    const sdbs_pixel_format *format;
    int channels; /* of the strips */
    size_t width;
    size_t plane; /* bytes from one channel of a planar target to the next */
    uint8_t *next_row;
} writer;

static void write_bytes(const writer *self, const uint8_t *from, uint8_t *to) {
    const sdbs_pixel_format *format = self->format;
    if (format->planar && self->channels == 3) {
        self->kernels->rgb_to_planes(from, self->width, to, to + self->plane, to + 2 * self->plane);
    } else if (format->planar) {
        for (size_t channel = 0; channel < (size_t)format->channels; channel++)
            memcpy(to + channel * self->plane, from, self->width);
    } else if (self->channels < format->channels) {
        self->kernels->grey_to_rgb(from, self->width, to);
    } else {
        memcpy(to, from, self->width * (size_t)self->channels);
    }
}

/* Inlined, so that each item size gets a loop of its own. */
static inline void look_up(const writer *self, const void *tables, size_t item_size,
                           const uint8_t *from, uint8_t *to) {
    size_t channels = (size_t)self->format->channels, width = self->width;
    size_t from_step = (size_t)self->channels;
    size_t to_step = self->format->planar ? item_size : item_size * channels;
    for (size_t channel = 0; channel < channels; channel++) {
        const uint8_t *table = (const uint8_t *)tables + channel * 256 * item_size;
        const uint8_t *source = from + (from_step == 3 ? channel : 0);
        uint8_t *target = to + channel * (self->format->planar ? self->plane : item_size);
#pragma GCC unroll 4
        for (size_t x = 0; x < width; x++)
            memcpy(target + x * to_step, table + source[x * from_step] * item_size, item_size);
    }
}

static void take_writer(sdbs_row_sink *sink, sdbs_strip strip) {
    writer *self = (writer *)sink;
    const sdbs_pixel_format *format = self->format;
    size_t items = self->width * (size_t)(format->planar ? 1 : format->channels);
    for (int row = 0; row < strip.rows; row++) {
        const uint8_t *from = sdbs_strip_row(strip, row);
        if (format->item_size == 1)
            write_bytes(self, from, self->next_row);
        else if (format->item_size == 2)
            look_up(self, format->items.of_2_bytes, 2, from, self->next_row);
        else
            look_up(self, format->items.of_4_bytes, 4, from, self->next_row);
        self->next_row += items * (size_t)format->item_size;
    }
}

void sdbs_prepend_writer(sdbs_chain *chain, const sdbs_pixel_format *format, void *target) {
    writer *self = sdbs_chain_prepend(chain, sizeof *self, take_writer);
    if (!self)
        return;
    self->kernels = chain->kernels;
    self->format = format;
    self->channels = chain->channels;
    self->width = (size_t)chain->wanted.x.count;
    self->plane = self->width * (size_t)chain->wanted.y.count * (size_t)format->item_size;
    self->next_row = target;
}

typedef struct grey {
    sdbs_row_sink sink;
    const sdbs_kernels *kernels;
    size_t width;
    sdbs_strip levels;
} grey;

static void take_grey(sdbs_row_sink *sink, sdbs_strip strip) {
    grey *self = (grey *)sink;
    self->levels.rows = strip.rows;
    for (int row = 0; row < strip.rows; row++)
        self->kernels->rgb_to_grey(sdbs_strip_row(strip, row), self->width,
                                   sdbs_strip_row(self->levels, row));
    sink->next->take(sink->next, self->levels);
}

void sdbs_prepend_grey(sdbs_chain *chain) {
    size_t stride = sdbs_strip_stride(chain->wanted.x.count, 1);
    size_t rows = (size_t)sdbs_min(chain->wanted.y.count, SDBS_STRIP_ROWS);
    grey *self = sdbs_chain_prepend(chain, sizeof *self + 63 + rows * stride, take_grey);
    if (!self)
        return;
    self->kernels = chain->kernels;
    self->width = (size_t)chain->wanted.x.count;
    self->levels = (sdbs_strip){sdbs_align_rows(self + 1), stride, 0};
    chain->channels = 3;
}
