#include "core/image/render.h"

#include "core/base/numbers.h"

static sdbs_chain chain_for(const sdbs_rendering *rendering, int source_channels) {
    /* A grey picture stays one channel until it is written. */
    sdbs_chain chain = {.kernels = rendering->kernels,
                        .wanted = rendering->framing.kept,
                        .channels = (int)sdbs_min(source_channels, rendering->format->channels)};
    sdbs_prepend_writer(&chain, rendering->format, rendering->target);
    for (int i = rendering->framing.resize_count - 1; i >= 0; i--)
        sdbs_prepend_resize(&chain, &rendering->framing.resizes[i], rendering->filter);
    if (chain.channels < source_channels)
        sdbs_prepend_grey(&chain);
    return chain;
}

sdbs_code sdbs_render_raster(const sdbs_rendering *rendering, const sdbs_raster *raster,
                             sdbs_error *error) {
    sdbs_chain chain = chain_for(rendering, raster->channels);
    bool done = !chain.out_of_memory && sdbs_raster_pour(raster, chain.wanted, chain.head);
    sdbs_chain_free(&chain);
    return done ? SDBS_OK : sdbs_fail_memory(error);
}

/* Decodes what the chain wants into it. */
static sdbs_code decode(const sdbs_chain *chain, const sdbs_jpeg_decoder *decoder,
                        const sdbs_jpeg *jpeg, int reduction, sdbs_error *error) {
    if (chain->out_of_memory)
        return sdbs_fail_memory(error);
    sdbs_decoding job = {jpeg->data, jpeg->size, reduction, jpeg->components, chain->wanted};
    char message[SDBS_DECODER_MESSAGE];
    sdbs_decoded result = decoder->decode(&job, chain->head, message);
    if (result == SDBS_DECODER_REFUSED)
        return sdbs_fail(error, SDBS_CORRUPT, "%s", message);
    return result == SDBS_DECODED ? SDBS_OK : sdbs_fail_memory(error);
}

/* A turned picture's first row may be decoded last, so its box has to be held whole. */
static sdbs_code decode_turned(const sdbs_chain *chain, const sdbs_jpeg_decoder *decoder,
                               const sdbs_jpeg *jpeg, int reduction, sdbs_error *error) {
    static const sdbs_pixel_format grey = {.channels = 1, .item_size = 1};
    static const sdbs_pixel_format rgb = {.channels = 3, .item_size = 1};
    int channels = jpeg->components;
    sdbs_area box = sdbs_area_as_stored(chain->wanted, jpeg->orientation,
                                        sdbs_divide_up(jpeg->width, reduction),
                                        sdbs_divide_up(jpeg->height, reduction));
    uint8_t *pixels =
        chain->out_of_memory ? NULL : malloc((size_t)(box.x.count * box.y.count * channels));
    if (!pixels)
        return sdbs_fail_memory(error);
    sdbs_chain holder = {.kernels = chain->kernels, .wanted = box, .channels = channels};
    sdbs_prepend_writer(&holder, channels == 1 ? &grey : &rgb, pixels);
    sdbs_code code = decode(&holder, decoder, jpeg, reduction, error);
    sdbs_chain_free(&holder);

    sdbs_raster stored = {pixels,  box.x.count, box.y.count, channels, box.x.count * channels,
                          channels};
    sdbs_raster upright = sdbs_raster_upright(stored, jpeg->orientation);
    sdbs_area whole = {{0, upright.width}, {0, upright.height}};
    if (code == SDBS_OK && !sdbs_raster_pour(&upright, whole, chain->head))
        code = sdbs_fail_memory(error);
    free(pixels);
    return code;
}

sdbs_code sdbs_render_jpeg(const sdbs_rendering *rendering, const sdbs_jpeg_decoder *decoder,
                           const sdbs_jpeg *jpeg, int reduction, sdbs_error *error) {
    sdbs_chain chain = chain_for(rendering, jpeg->components);
    sdbs_code code =
        (jpeg->orientation == 1 ? decode : decode_turned)(&chain, decoder, jpeg, reduction, error);
    sdbs_chain_free(&chain);
    return code;
}
