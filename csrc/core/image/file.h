/* Reads a picture's file whole, since only its end tells whether it is cut off. */
#ifndef SDBS_IMAGE_FILE_H
#define SDBS_IMAGE_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "core/base/error.h"

/* The caller frees `*data`. SDBS_END, which leaves `error` alone, means that this text names no
 * file that can be opened: it may be a URL. `path` need not end with a zero. */
sdbs_code sdbs_read_image_file(const char *path, size_t length, uint8_t **data, size_t *size,
                               sdbs_error *error);

#endif
