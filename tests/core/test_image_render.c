/* Resizing and converting: every set of kernels against the portable one, and that against the
 * filter's definition. Sources and targets have their exact sizes, so ASan sees any overrun. */
#include <math.h>
#include <string.h>

#include "check.h"
#include "core/image/render.h"

typedef struct picture {
    uint8_t *pixels;
    sdbs_raster raster;
} picture;

/* Half are only black and white, which is what makes the bicubic filter overshoot. */
static picture noise(uint64_t *seed, int64_t width, int64_t height, int channels) {
    size_t size = (size_t)(width * height * channels);
    uint8_t *pixels = malloc(size);
    bool harsh = random_below(seed, 2);
    for (size_t i = 0; i < size; i++)
        pixels[i] = (uint8_t)(harsh ? 255 * random_below(seed, 2) : random_below(seed, 256));
    return (picture){pixels, {pixels, width, height, channels, width * channels, channels}};
}

static int64_t any_side(uint64_t *seed) {
    return 1 + random_below(seed, random_below(seed, 3) ? 90 : 6);
}

static size_t bytes_of(const sdbs_rendering *rendering) {
    sdbs_area kept = rendering->framing.kept;
    return (size_t)(kept.x.count * kept.y.count * rendering->format->channels *
                    rendering->format->item_size);
}

static uint8_t *rendered(sdbs_rendering rendering, const sdbs_raster *raster) {
    sdbs_error error = {0};
    rendering.target = malloc(bytes_of(&rendering));
    CHECK(sdbs_render_raster(&rendering, raster, &error) == SDBS_OK);
    return rendering.target;
}

static void check_kernels_agree(uint64_t *seed, int64_t width, int64_t height, sdbs_crop crop) {
    picture source = noise(seed, width, height, random_below(seed, 3) ? 3 : 1);
    sdbs_raster upright = sdbs_raster_upright(source.raster, 1 + (int)random_below(seed, 8));
    sdbs_pixel_format format = {random_below(seed, 3) ? 3 : 1, random_below(seed, 2), 1, {{{0}}}};
    sdbs_rendering rendering = {&sdbs_portable_kernels, (sdbs_filter)random_below(seed, 2), &format,
                                sdbs_choose_framing(&crop, upright.width, upright.height, *seed),
                                NULL};
    uint8_t *portable = rendered(rendering, &upright);
    const sdbs_kernels *sets[] = {sdbs_avx_kernels(), sdbs_avx2_kernels(), sdbs_neon_kernels()};
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++) {
        if (!(rendering.kernels = sets[i]))
            continue;
        uint8_t *vector = rendered(rendering, &upright);
        CHECK(memcmp(portable, vector, bytes_of(&rendering)) == 0);
        free(vector);
    }
    free(portable);
    free(source.pixels);
}

static void vector_kernels_give_the_portable_bytes(void) {
    printf("  the fastest kernels here are %s\n", sdbs_fastest_kernels()->name);
    uint64_t seed = 1;
    for (int i = 0; i < 600; i++) {
        sdbs_crop crop = {
            (sdbs_crop_kind)random_below(&seed, 3), 0, 0, 0, {0.08, 1}, {0.5, 2}, true};
        crop.width = any_side(&seed);
        crop.height = any_side(&seed);
        crop.shorter_side = crop.kind && random_below(&seed, 2) ? any_side(&seed) : 0;
        int64_t width = any_side(&seed);
        check_kernels_agree(&seed, width, any_side(&seed), crop);
    }
    /* So many taps that the sums of the weights' low halves wrap around. */
    for (int i = 0; i < 4; i++)
        check_kernels_agree(&seed, 40000, 2, (sdbs_crop){.width = 3, .height = 2});
}

static double triangle(int64_t source, int64_t output, double step) {
    double distance = ((double)source + 0.5 - ((double)output + 0.5) * step) / fmax(step, 1);
    return fmax(0, 1 - fabs(distance));
}

static double exact_bilinear(const sdbs_raster *raster, sdbs_crop size, int64_t x, int64_t y) {
    double sum = 0, total = 0;
    for (int64_t row = 0; row < raster->height; row++) {
        double down = triangle(row, y, (double)raster->height / (double)size.height);
        for (int64_t column = 0; down > 0 && column < raster->width; column++) {
            double weight = down * triangle(column, x, (double)raster->width / (double)size.width);
            sum += weight * raster->data[row * raster->width + column];
            total += weight;
        }
    }
    return sum / total;
}

static void bilinear_is_within_its_two_roundings_of_exact(void) {
    static const sdbs_pixel_format grey = {.channels = 1, .item_size = 1};
    uint64_t seed = 2;
    for (int i = 0; i < 60; i++) {
        int64_t width = any_side(&seed), height = any_side(&seed);
        sdbs_crop size = {.width = any_side(&seed)};
        size.height = any_side(&seed);
        picture source = noise(&seed, width, height, 1);
        sdbs_rendering rendering = {&sdbs_portable_kernels, SDBS_BILINEAR, &grey,
                                    sdbs_choose_framing(&size, width, height, 0), NULL};
        uint8_t *result = rendered(rendering, &source.raster);
        for (int64_t at = 0; at < size.width * size.height; at++) {
            double exact = exact_bilinear(&source.raster, size, at % size.width, at / size.width);
            CHECK(fabs(result[at] - exact) < 1.01);
        }
        free(result);
        free(source.pixels);
    }
}

static void a_stored_box_holds_the_pixels_of_the_upright_one(void) {
    uint64_t seed = 3;
    picture source = noise(&seed, 13, 7, 1);
    sdbs_area box = {{1, 4}, {2, 3}};
    for (int orientation = 1; orientation <= 8; orientation++) {
        sdbs_area stored = sdbs_area_as_stored(box, orientation, 13, 7);
        sdbs_raster part = {source.pixels + stored.y.first * 13 + stored.x.first,
                            stored.x.count,
                            stored.y.count,
                            1,
                            13,
                            1};
        sdbs_raster whole = sdbs_raster_upright(source.raster, orientation);
        part = sdbs_raster_upright(part, orientation);
        CHECK(part.width == 4 && part.height == 3);
        CHECK(part.data == whole.data + whole.x_step + 2 * whole.y_step);
    }
    free(source.pixels);
}

int main(void) {
    RUN(vector_kernels_give_the_portable_bytes);
    RUN(bilinear_is_within_its_two_roundings_of_exact);
    RUN(a_stored_box_holds_the_pixels_of_the_upright_one);
}
