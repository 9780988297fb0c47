/* Whatever the bytes: no overrun, a verdict that does not depend on the crop, and the pixels that
 * cropping a full decode gives. */
#include <string.h>

#include "../core/check.h"
#include "core/base/crc32c.h"
#include "core/image/render.h"
#include "jpeg/decode.h"

#include <jpeglib.h>

#define MOST_PIXELS 40000
#define SIDE 12

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static size_t write_a_jpeg(uint8_t *data, size_t most, uint64_t seed) {
    struct jpeg_compress_struct info;
    struct jpeg_error_mgr errors;
    unsigned char *file = NULL;
    unsigned long size = 0;
    info.err = jpeg_std_error(&errors);
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, &file, &size);
    info.image_width = 1 + (JDIMENSION)random_below(&seed, 100);
    info.image_height = 1 + (JDIMENSION)random_below(&seed, 100);
    info.input_components = random_below(&seed, 4) ? 3 : 1;
    info.in_color_space = info.input_components == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, 20, TRUE);
    info.comp_info[0].h_samp_factor = 1 + (int)random_below(&seed, 4);
    info.comp_info[0].v_samp_factor = 1 + (int)random_below(&seed, 2);
    info.restart_interval = (unsigned)random_below(&seed, 3);
    if (random_below(&seed, 2))
        jpeg_simple_progression(&info);
    jpeg_start_compress(&info, TRUE);
    uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x01\0\0\0\0\0";
    exif[25] = (uint8_t)(1 + random_below(&seed, 8));
    jpeg_write_marker(&info, JPEG_APP0 + 1, exif, sizeof exif);
    for (JSAMPLE row[300], *rows = row; info.next_scanline < info.image_height;) {
        for (size_t i = 0; i < sizeof row; i++)
            row[i] = (JSAMPLE)(i % 3 * 2 * (i + info.next_scanline) + random_below(&seed, 60));
        jpeg_write_scanlines(&info, &rows, 1);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    size = size < most ? size : most;
    memcpy(data, file, size);
    free(file);
    return size;
}

/* Random bytes are never a JPEG, so now and then start again from a real one. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return seed % 16 ? LLVMFuzzerMutate(data, size, most) : write_a_jpeg(data, most, seed);
}

/* Block smoothing guesses what the missing scans of a progressive file held, from the blocks
 * around, so there a cropped decode is allowed to differ. */
static bool may_be_smoothed(const uint8_t *data, size_t size) {
    return memmem(data, size, "\xff\xc2", 2) != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const sdbs_pixel_format rgb = {.channels = 3, .item_size = 1};
    sdbs_jpeg jpeg;
    if (!sdbs_is_jpeg(data, size) || sdbs_jpeg_inspect(data, size, &jpeg) || !jpeg.plain ||
        jpeg.width * jpeg.height > MOST_PIXELS)
        return 0;
    uint64_t seed = sdbs_crc32c(0, data, size);
    int reduction = 1 << random_below(&seed, 4);
    bool swapped = sdbs_orientation_swaps_axes(jpeg.orientation);
    int64_t width = sdbs_divide_up(swapped ? jpeg.height : jpeg.width, reduction);
    int64_t height = sdbs_divide_up(swapped ? jpeg.width : jpeg.height, reduction);

    sdbs_error error = {0};
    uint8_t *pixels = malloc((size_t)(width * height * 3));
    sdbs_rendering rendering = {sdbs_fastest_kernels(), SDBS_BICUBIC, &rgb,
                                sdbs_choose_framing(&(sdbs_crop){0}, width, height, 0), pixels};
    sdbs_code verdict = sdbs_render_jpeg(&rendering, &sdbs_turbo_decoder, &jpeg, reduction, &error);

    uint8_t direct[SIDE * SIDE * 3], from_whole[sizeof direct];
    sdbs_crop crop = {SDBS_CROP_RANDOM, SIDE, SIDE, 0, {0.001, 1}, {0.2, 5}, true};
    rendering.framing = sdbs_choose_framing(&crop, width, height, seed);
    rendering.target = direct;
    CHECK(sdbs_render_jpeg(&rendering, &sdbs_turbo_decoder, &jpeg, reduction, &error) == verdict);
    if (verdict == SDBS_OK && !may_be_smoothed(data, size)) {
        rendering.target = from_whole;
        sdbs_raster whole = {pixels, width, height, 3, width * 3, 3};
        CHECK(sdbs_render_raster(&rendering, &whole, &error) == SDBS_OK);
        CHECK(memcmp(direct, from_whole, sizeof direct) == 0);
    }
    free(pixels);
    return 0;
}
