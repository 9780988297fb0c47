/* The limit for any loader that uses libjpeg-turbo: decoding a box, and nothing else. */
#include <stdio.h>

#include <jpeglib.h>

/* `box` is left, top, width and height. `row` has room for one row of the whole picture. */
void decode_only(const unsigned char *data, size_t size, const unsigned *box, unsigned char *row) {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    info.err = jpeg_std_error(&errors);
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, data, size);
    jpeg_read_header(&info, TRUE);
    jpeg_start_decompress(&info);
    JDIMENSION left = box[0], width = box[2];
    jpeg_crop_scanline(&info, &left, &width);
    jpeg_skip_scanlines(&info, box[1]);
    for (unsigned y = 0; y < box[3]; y++)
        jpeg_read_scanlines(&info, &row, 1);
    jpeg_destroy_decompress(&info);
}
