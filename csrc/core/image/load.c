#include "core/image/load.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/base/numbers.h"
#include "core/image/file.h"

/* One row's work. */
typedef struct job {
    const sdbs_image_loader *loader;
    uint64_t key;
    sdbs_native_call *call;
    sdbs_error *error;
    sdbs_cell path; /* if the picture came from one */
} job;

static sdbs_code check_size(const job *self, const char *what, int64_t width, int64_t height) {
    if (width <= SDBS_MAX_SIDE && height <= SDBS_MAX_SIDE && width * height <= SDBS_MAX_PIXELS)
        return SDBS_OK;
    return sdbs_fail(self->error, SDBS_CORRUPT,
                     "%s %" PRId64 "x%" PRId64 " pixels, past the limit of %d in all and %d a side",
                     what, width, height, SDBS_MAX_PIXELS, SDBS_MAX_SIDE);
}

/* Chooses the framing of an upright picture. */
static sdbs_code plan(const job *self, int64_t width, int64_t height, sdbs_rendering *rendering) {
    const sdbs_image_loader *loader = self->loader;
    if (check_size(self, "it has", width, height) != SDBS_OK)
        return SDBS_CORRUPT;
    *rendering =
        (sdbs_rendering){sdbs_fastest_kernels(), loader->filter, &loader->format,
                         sdbs_choose_framing(&loader->crop, width, height, self->key), NULL};
    sdbs_area kept = rendering->framing.kept;
    if (rendering->framing.resize_count == 2) /* a long strip can grow vast on its way */
        kept = (sdbs_area){rendering->framing.resizes[1].x.source,
                           rendering->framing.resizes[1].y.source};
    return check_size(self, "it would grow to", kept.x.count, kept.y.count);
}

static sdbs_code find_target(const job *self, sdbs_rendering *rendering) {
    sdbs_area kept = rendering->framing.kept;
    int64_t channels = rendering->format->channels;
    const int64_t planar[] = {channels, kept.y.count, kept.x.count};
    const int64_t interleaved[] = {kept.y.count, kept.x.count, channels};
    rendering->target = sdbs_native_output(
        self->call, rendering->format->planar ? planar : interleaved, self->error);
    return rendering->target ? SDBS_OK : self->error->code;
}

static bool is_uint8(const sdbs_value *value) {
    return value->type.content == SDBS_NUMBERS && value->type.kind == 'u' &&
           value->type.item_bytes == 1 && value->cell.data;
}

/* False unless `value` is pixels whose channels are adjacent. */
static bool as_raster(const sdbs_value *value, sdbs_raster *raster) {
    const sdbs_cell *cell = &value->cell;
    if (!is_uint8(value) || value->type.axes < 2 || value->type.axes > 3)
        return false;
    int64_t width = cell->inner[0], channels = value->type.axes == 3 ? cell->inner[1] : 1;
    if (!cell->length || !width || channels < 1 || channels > 4 ||
        (cell->strides && channels > 2 && cell->strides[2] != 1))
        return false;
    *raster = (sdbs_raster){.data = (const uint8_t *)cell->data,
                            .width = width,
                            .height = cell->length,
                            .x_step = cell->strides ? cell->strides[1] : channels,
                            .y_step = cell->strides ? cell->strides[0] : width * channels,
                            .channels = channels > 2 ? 3 : 1};
    return true;
}

static sdbs_code load_raster(const job *self, const sdbs_raster *raster) {
    sdbs_rendering rendering;
    sdbs_code code = plan(self, raster->width, raster->height, &rendering);
    if (code == SDBS_OK)
        code = find_target(self, &rendering);
    return code == SDBS_OK ? sdbs_render_raster(&rendering, raster, self->error) : code;
}

static sdbs_code ask_for_pixels(const job *self, const uint8_t *data, size_t size, const char *note,
                                sdbs_raster *raster) {
    sdbs_value bytes = {SDBS_BYTES_TYPE, {.data = (const char *)data, .length = (int64_t)size}};
    sdbs_value answer;
    sdbs_code code = sdbs_native_ask(self->call, &bytes, note, &answer, self->error);
    if (code != SDBS_OK || as_raster(&answer, raster))
        return code;
    int length = answer.type.content == SDBS_TEXT ? (int)answer.cell.length : 0;
    sdbs_fail(self->error, SDBS_CORRUPT, "%.*s", length, length ? answer.cell.data : "");
    return SDBS_CORRUPT;
}

static sdbs_code render_through_host(const job *self, const sdbs_rendering *rendering,
                                     const sdbs_jpeg *jpeg, int reduction) {
    sdbs_raster stored;
    const char note[] = {(char)('0' + reduction), '\0'};
    sdbs_code code = ask_for_pixels(self, jpeg->data, jpeg->size, note, &stored);
    if (code != SDBS_OK)
        return code;
    if (stored.width != sdbs_divide_up(jpeg->width, reduction) ||
        stored.height != sdbs_divide_up(jpeg->height, reduction))
        return sdbs_fail(self->error, SDBS_CORRUPT, "its headers disagree about its size");
    sdbs_raster upright = sdbs_raster_upright(stored, jpeg->orientation);
    return sdbs_render_raster(rendering, &upright, self->error);
}

static sdbs_code load_jpeg(const job *self, const uint8_t *data, size_t size) {
    const sdbs_image_loader *loader = self->loader;
    sdbs_jpeg jpeg;
    const char *damage = sdbs_jpeg_inspect(data, size, &jpeg);
    /* The size comes first, as the more useful thing to hear of a file with both faults. */
    if (check_size(self, "it has", jpeg.width, jpeg.height) != SDBS_OK)
        return SDBS_CORRUPT;
    if (damage)
        return sdbs_fail(self->error, SDBS_CORRUPT, "%s", damage);
    if (!loader->exif)
        jpeg.orientation = 1;
    bool swapped = sdbs_orientation_swaps_axes(jpeg.orientation);
    int64_t width = swapped ? jpeg.height : jpeg.width, height = swapped ? jpeg.width : jpeg.height;
    sdbs_rendering rendering;
    sdbs_code code = plan(self, width, height, &rendering);
    if (code != SDBS_OK || (code = find_target(self, &rendering)) != SDBS_OK)
        return code;
    int reduction =
        loader->draft && !jpeg.lossless ? sdbs_framing_reduction(&rendering.framing) : 1;
    sdbs_framing_reduce(&rendering.framing, reduction, width, height, jpeg.orientation);
    if (!jpeg.plain || !loader->decoder)
        return render_through_host(self, &rendering, &jpeg, reduction);
    rendering.kernels = sdbs_kernels_beside_decoder();
    return sdbs_render_jpeg(&rendering, loader->decoder, &jpeg, reduction, self->error);
}

static sdbs_code load_encoded(const job *self, const uint8_t *data, size_t size) {
    if (!size)
        return sdbs_fail(self->error, SDBS_CORRUPT, "it is empty");
    if (sdbs_is_jpeg(data, size))
        return load_jpeg(self, data, size);
    sdbs_raster raster;
    sdbs_code code =
        ask_for_pixels(self, data, size, self->loader->exif ? "upright" : "1", &raster);
    return code == SDBS_OK ? load_raster(self, &raster) : code;
}

static sdbs_code load_path(job *self, const sdbs_value *path) {
    self->path = path->cell;
    uint8_t *data;
    size_t size;
    sdbs_code code =
        sdbs_read_image_file(path->cell.data, (size_t)path->cell.length, &data, &size, self->error);
    if (code == SDBS_OK)
        code = load_encoded(self, data, size);
    free(data);
    if (code != SDBS_END)
        return code;
    sdbs_value bytes;
    code = sdbs_native_ask(self->call, path, "read", &bytes, self->error);
    return code == SDBS_OK
               ? load_encoded(self, (const uint8_t *)bytes.cell.data, (size_t)bytes.cell.length)
               : code;
}

/* SDBS_END if `value` is none of the things that C can read. */
static sdbs_code load_value(job *self, const sdbs_value *value) {
    const sdbs_cell *cell = &value->cell;
    sdbs_raster raster;
    if (value->type.content == SDBS_TEXT && cell->data)
        return load_path(self, value);
    if ((value->type.content == SDBS_BYTES && cell->data) ||
        (is_uint8(value) && value->type.axes == 1 && (!cell->strides || cell->strides[0] == 1)))
        return load_encoded(self, (const uint8_t *)cell->data, (size_t)cell->length);
    return as_raster(value, &raster) ? load_raster(self, &raster) : SDBS_END;
}

/* The host turns the input into something that C can read, or raises. */
static sdbs_code load_object(job *self) {
    sdbs_value answer;
    sdbs_code code = sdbs_native_ask(self->call, NULL, "path", &answer, self->error);
    if (code != SDBS_OK)
        return code;
    if (answer.type.content == SDBS_BYTES && answer.cell.data)
        return load_path(self, &(sdbs_value){SDBS_TEXT_TYPE, answer.cell});
    code = sdbs_native_ask(self->call, NULL, "content", &answer, self->error);
    if (code == SDBS_OK && (code = load_value(self, &answer)) == SDBS_END)
        return sdbs_fail(self->error, SDBS_WRONG_TYPE, "load_image cannot read this value");
    return code;
}

/* Puts the picture's file or key before the message. Of a long name, the end says most. */
static void name_the_picture(const job *self) {
    sdbs_cell name = self->path.data ? self->path : sdbs_native_row_name(self->call);
    if (!name.data)
        name = (sdbs_cell){.data = "a picture", .length = sizeof "a picture" - 1};
    /* A URL's query may hold a signature, which does not belong in a log. */
    const char *query = memchr(name.data, '?', (size_t)name.length);
    if (query && memmem(name.data, (size_t)(query - name.data), "://", 3))
        name.length = query - name.data;
    char reason[sizeof self->error->message];
    memcpy(reason, self->error->message, sizeof reason);
    int64_t cut = sdbs_max(name.length - 300, 0);
    sdbs_fail(self->error, SDBS_CORRUPT, "%s%.*s cannot be loaded: %s", cut ? "..." : "",
              (int)(name.length - cut), name.data + cut, reason);
}

static sdbs_code run(const sdbs_native *native, const sdbs_value *input, uint64_t key,
                     sdbs_native_call *call, sdbs_error *error) {
    job self = {(const sdbs_image_loader *)native, key, call, error, {0}};
    sdbs_code code = load_value(&self, input);
    if (code == SDBS_END)
        code = load_object(&self);
    if (code == SDBS_CORRUPT)
        name_the_picture(&self);
    return code;
}

void sdbs_image_loader_finish(sdbs_image_loader *loader) {
    static const char *const hugging_face_keys[] = {"bytes", "path", NULL};
    const sdbs_pixel_format *format = &loader->format;
    loader->native = (sdbs_native){
        .run = run,
        .type = sdbs_numbers_type(format->item_size == 1 ? 'u' : 'f', format->item_size, 3),
        .row_bytes =
            loader->crop.width * loader->crop.height * format->channels * format->item_size,
        .inner_keys = hugging_face_keys,
    };
}
