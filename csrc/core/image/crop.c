#include "core/image/crop.h"

#include <math.h>

#include "core/base/numbers.h"
#include "core/image/raster.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#define ATTEMPTS 10

typedef struct draws {
    uint64_t key, count;
} draws;

static uint64_t next_bits(draws *from) {
    return sdbs_hash(from->key, from->count++);
}

static double uniform(draws *from, double low, double high) {
    return low + (high - low) * ((double)(next_bits(from) >> 11) * 0x1p-53);
}

static sdbs_interval placed_anywhere(draws *from, int64_t count, int64_t side) {
    return (sdbs_interval){(int64_t)sdbs_below(next_bits(from), (uint64_t)(side - count + 1)),
                           count};
}

static int64_t side_within(double length, int64_t side) {
    return (int64_t)fmax(1, fmin(rint(length), (double)side));
}

/* Draws an area and a shape until they fit. If none does, the box is the largest central one
 * whose shape is allowed. */
static sdbs_area random_box(const sdbs_crop *crop, int64_t width, int64_t height, draws *from) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        double area =
            (double)width * (double)height * uniform(from, crop->scale[0], crop->scale[1]);
        double ratio = exp(uniform(from, log(crop->ratio[0]), log(crop->ratio[1])));
        double across = rint(sqrt(area * ratio)), down = rint(sqrt(area / ratio));
        if (across >= 1 && across <= (double)width && down >= 1 && down <= (double)height) {
            sdbs_interval y = placed_anywhere(from, (int64_t)down, height);
            return (sdbs_area){placed_anywhere(from, (int64_t)across, width), y};
        }
    }
    int64_t across = side_within((double)height * crop->ratio[1], width);
    int64_t down = side_within((double)width / crop->ratio[0], height);
    return (sdbs_area){{(width - across) / 2, across}, {(height - down) / 2, down}};
}

static sdbs_scaling scaling_of(sdbs_interval source, int64_t scaled) {
    return (sdbs_scaling){.source = source, .length = (double)source.count, .scaled = scaled};
}

static void add_resize(sdbs_framing *framing, sdbs_area source, int64_t width, int64_t height) {
    framing->resizes[framing->resize_count++] =
        (sdbs_resize){.x = scaling_of(source.x, width), .y = scaling_of(source.y, height)};
    framing->kept = (sdbs_area){{0, width}, {0, height}};
}

/* Scales `whole`, keeping its shape, until it just covers `width` by `height`. */
static void add_cover(sdbs_framing *framing, sdbs_area whole, int64_t width, int64_t height) {
    if (whole.x.count * height >= whole.y.count * width)
        add_resize(framing, whole, height * whole.x.count / whole.y.count, height);
    else
        add_resize(framing, whole, width, width * whole.y.count / whole.x.count);
}

static sdbs_interval centred(int64_t count, int64_t side) {
    return (sdbs_interval){(int64_t)rint((double)(side - count) / 2), count};
}

sdbs_framing sdbs_choose_framing(const sdbs_crop *crop, int64_t width, int64_t height,
                                 uint64_t key) {
    sdbs_area whole = {{0, width}, {0, height}};
    sdbs_framing framing = {.kept = whole};
    draws from = {key, 0};
    /* Drawn even without `flip`, so that turning it on does not move the boxes. */
    bool mirror = next_bits(&from) >> 63 && crop->flip;

    if (crop->shorter_side)
        add_cover(&framing, whole, crop->shorter_side, crop->shorter_side);
    if (crop->kind == SDBS_CROP_RANDOM) {
        sdbs_area box = random_box(crop, framing.kept.x.count, framing.kept.y.count, &from);
        add_resize(&framing, box, crop->width, crop->height);
    } else if (crop->kind == SDBS_CROP_CENTER) {
        if (!framing.resize_count || framing.kept.x.count < crop->width ||
            framing.kept.y.count < crop->height) {
            framing.resize_count = 0;
            add_cover(&framing, whole, crop->width, crop->height);
        }
        framing.kept = (sdbs_area){centred(crop->width, framing.kept.x.count),
                                   centred(crop->height, framing.kept.y.count)};
    } else if (!framing.resize_count) {
        add_resize(&framing, whole, crop->width ? crop->width : width,
                   crop->height ? crop->height : height);
    }
    framing.resizes[framing.resize_count - 1].mirror = mirror;
    return framing;
}

int sdbs_framing_reduction(const sdbs_framing *framing) {
    const sdbs_resize *first = &framing->resizes[0];
    int reduction = 8;
    while (reduction > 1 && (first->x.source.count < reduction * first->x.scaled ||
                             first->y.source.count < reduction * first->y.scaled))
        reduction /= 2;
    return reduction;
}

/* `padding` is how far the first reduced pixel sticks out before the picture. */
static void reduce(sdbs_scaling *scaling, int reduction, int64_t padding) {
    int64_t start = scaling->source.first + padding, first = start / reduction;
    int64_t end = sdbs_divide_up(start + scaling->source.count, reduction);
    scaling->source = (sdbs_interval){first, end - first};
    scaling->offset = (double)(start % reduction) / reduction;
    scaling->length /= reduction;
}

void sdbs_framing_reduce(sdbs_framing *framing, int reduction, int64_t width, int64_t height,
                         int orientation) {
    sdbs_reversal reversed = sdbs_reversed_when_upright(orientation);
    reduce(&framing->resizes[0].x, reduction, reversed.x ? -width & (reduction - 1) : 0);
    reduce(&framing->resizes[0].y, reduction, reversed.y ? -height & (reduction - 1) : 0);
}
