/* Chooses what becomes of a picture: which box, at which size, and whether it is mirrored.
 * Sizes round as torchvision's do. The draws for a key must never change. */
#ifndef SDBS_IMAGE_CROP_H
#define SDBS_IMAGE_CROP_H

#include "core/image/resize.h"

typedef enum sdbs_crop_kind { SDBS_CROP_NONE, SDBS_CROP_CENTER, SDBS_CROP_RANDOM } sdbs_crop_kind;

typedef struct sdbs_crop {
    sdbs_crop_kind kind;
    int64_t width, height; /* of the result. Both may be 0 if there is no crop */
    int64_t shorter_side;  /* the picture is first scaled to this, unless it is 0 */
    double scale[2], ratio[2];
    bool flip;
} sdbs_crop;

/* The picture goes through each resize in turn, and the result is the box `kept` of the last. */
typedef struct sdbs_framing {
    int resize_count;
    sdbs_resize resizes[2];
    sdbs_area kept;
} sdbs_framing;

sdbs_framing sdbs_choose_framing(const sdbs_crop *crop, int64_t width, int64_t height,
                                 uint64_t key);

/* The largest of 1, 2, 4 and 8 by which the source can shrink and still cover the first resize. */
int sdbs_framing_reduction(const sdbs_framing *framing);

/* Makes the framing one of a source that has shrunk so. `width` and `height` are those of the
 * upright picture before that, and `orientation` says at which edges its last, partial pixels lie.
 */
void sdbs_framing_reduce(sdbs_framing *framing, int reduction, int64_t width, int64_t height,
                         int orientation);

#endif
