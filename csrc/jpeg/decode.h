/* Decodes a box of a JPEG with libjpeg-turbo. */
#ifndef SDBS_JPEG_DECODE_H
#define SDBS_JPEG_DECODE_H

#include "core/image/decoder.h"

extern const sdbs_jpeg_decoder sdbs_turbo_decoder;
extern const char sdbs_turbo_version[];

#endif
