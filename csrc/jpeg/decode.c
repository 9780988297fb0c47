#include "jpeg/decode.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "core/base/numbers.h"

/* Earlier versions can crash or hang when they skip rows. */
#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2000006
#error "sdbs._jpeg needs libjpeg-turbo 2.0.6 or later"
#endif

_Static_assert(JMSG_LENGTH_MAX <= SDBS_DECODER_MESSAGE, "libjpeg's messages must fit");

typedef struct decoder {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    jmp_buf on_failure;
} decoder;

/* libjpeg's own handler would end the process. */
static void fail(j_common_ptr info) {
    longjmp(((decoder *)info)->on_failure, 1);
}

/* Which warnings arise depends on the box, so none may count. The core checks the whole file. */
static void ignore(j_common_ptr info, int level) {
    (void)info, (void)level;
}

/* Before version 3, cropping a reduced picture with a rare subsampling gives wrong colours. */
static int can_crop_columns(j_decompress_ptr info) {
    return info->scale_denom == 1 || (info->max_h_samp_factor <= 2 && info->max_v_samp_factor <= 2);
}

/* Colour is often stored at half the width, and interpolated from its neighbours. At the edge of
 * a cropped decode those are missing, so more columns are decoded than are kept. libjpeg does not
 * interpolate at all in a very narrow crop. */
static int64_t margin_for(sdbs_interval columns) {
    return columns.count < 8 ? 4 : 1;
}

static void decode_box(j_decompress_ptr info, const sdbs_decoding *job, sdbs_row_sink *sink) {
    jpeg_create_decompress(info);
    jpeg_mem_src(info, job->data, job->size);
    jpeg_read_header(info, TRUE);
    info->out_color_space = job->channels == 1 ? JCS_GRAYSCALE : JCS_EXT_RGB;
    info->scale_num = 1;
    info->scale_denom = (unsigned)job->reduction;
    jpeg_calc_output_dimensions(info);
    sdbs_area box = job->box;
    int64_t right = box.x.first + box.x.count, bottom = box.y.first + box.y.count;
    if (right > info->output_width || bottom > info->output_height)
        ERREXIT(info, JERR_BAD_CROP_SPEC);
    jpeg_start_decompress(info);

    JDIMENSION left = 0, width = info->output_width;
    if (can_crop_columns(info)) {
        left = (JDIMENSION)sdbs_max(box.x.first - margin_for(box.x), 0);
        width = (JDIMENSION)sdbs_min(right + margin_for(box.x), width) - left;
        jpeg_crop_scanline(info, &left, &width); /* moves `left` to the start of a block */
    }
    if (box.y.first)
        jpeg_skip_scanlines(info, (JDIMENSION)box.y.first);

    size_t stride = sdbs_strip_stride(width, job->channels);
    uint8_t *memory = sdbs_align_rows(
        info->mem->alloc_large((j_common_ptr)info, JPOOL_IMAGE, 63 + SDBS_STRIP_ROWS * stride));
    JSAMPROW rows[SDBS_STRIP_ROWS];
    for (size_t i = 0; i < SDBS_STRIP_ROWS; i++)
        rows[i] = memory + i * stride;
    sdbs_strip strip = {memory + (box.x.first - left) * job->channels, stride, 0};
    for (int64_t y = box.y.first; y < bottom; y += strip.rows) {
        strip.rows = (int)sdbs_min(bottom - y, SDBS_STRIP_ROWS);
        for (JDIMENSION have = 0, read; have < (JDIMENSION)strip.rows; have += read) {
            if (!(read = jpeg_read_scanlines(info, rows + have, (JDIMENSION)strip.rows - have)))
                ERREXIT(info, JERR_TOO_LITTLE_DATA);
        }
        sink->take(sink, strip);
    }
}

/* Apart from `decode`, since a longjmp may spoil the variables of the function that it returns to.
 */
__attribute__((noinline)) static sdbs_decoded attempt(decoder *self, const sdbs_decoding *job,
                                                      sdbs_row_sink *sink) {
    if (setjmp(self->on_failure))
        return self->errors.msg_code == JERR_OUT_OF_MEMORY ? SDBS_DECODER_NO_MEMORY
                                                           : SDBS_DECODER_REFUSED;
    decode_box(&self->info, job, sink);
    return SDBS_DECODED;
}

static sdbs_decoded decode(const sdbs_decoding *job, sdbs_row_sink *sink,
                           char message[SDBS_DECODER_MESSAGE]) {
    decoder self = {0};
    self.info.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = fail;
    self.errors.emit_message = ignore;
    sdbs_decoded result = attempt(&self, job, sink);
    if (result != SDBS_DECODED)
        self.errors.format_message((j_common_ptr)&self.info, message);
    jpeg_destroy_decompress(&self.info);
    return result;
}

#define QUOTED(text) #text
#define EXPANDED_AND_QUOTED(macro) QUOTED(macro)

const sdbs_jpeg_decoder sdbs_turbo_decoder = {decode};
const char sdbs_turbo_version[] = EXPANDED_AND_QUOTED(LIBJPEG_TURBO_VERSION);
