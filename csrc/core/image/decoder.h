/* All that the core knows of a JPEG decoder. The module sdbs._jpeg supplies one. */
#ifndef SDBS_IMAGE_DECODER_H
#define SDBS_IMAGE_DECODER_H

#include "core/image/pixels.h"

#define SDBS_DECODER_CAPSULE "sdbs._jpeg.decoder"
#define SDBS_DECODER_MESSAGE 200

typedef struct sdbs_decoding {
    const uint8_t *data;
    size_t size;
    int reduction; /* 1, 2, 4 or 8: each side is divided by it, rounding up */
    int channels;  /* 1 or 3, as the file has */
    sdbs_area box; /* of the reduced picture */
} sdbs_decoding;

typedef enum sdbs_decoded {
    SDBS_DECODED,
    SDBS_DECODER_REFUSED,
    SDBS_DECODER_NO_MEMORY
} sdbs_decoded;

typedef struct sdbs_jpeg_decoder {
    /* Gives `sink` the pixels that a full decode has in the box. A refusal is explained in
     * `message`, and may come after some rows. Any thread may call this. */
    sdbs_decoded (*decode)(const sdbs_decoding *job, sdbs_row_sink *sink,
                           char message[SDBS_DECODER_MESSAGE]);
} sdbs_jpeg_decoder;

#endif
