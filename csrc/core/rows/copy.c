#include "core/rows/copy.h"

#include <string.h>

#include "core/base/numbers.h"

/* Inlined with a constant `bytes`, each copy is one load and one store. */
static inline void copy_pieces(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                               int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, (size_t)bytes);
}

static void copy_axes(char *to, const int64_t *to_strides, sdbs_view from, int axes,
                      int64_t piece) {
    if (axes > 1) {
        for (int64_t i = 0; i < from.shape[0]; i++) {
            sdbs_view inner = {from.data + i * from.strides[0], from.shape + 1, from.strides + 1};
            copy_axes(to + i * to_strides[0], to_strides + 1, inner, axes - 1, piece);
        }
        return;
    }
    switch (piece) {
    case 1:
        copy_pieces(to, to_strides[0], from.data, from.strides[0], from.shape[0], 1);
        break;
    case 2:
        copy_pieces(to, to_strides[0], from.data, from.strides[0], from.shape[0], 2);
        break;
    case 4:
        copy_pieces(to, to_strides[0], from.data, from.strides[0], from.shape[0], 4);
        break;
    case 8:
        copy_pieces(to, to_strides[0], from.data, from.strides[0], from.shape[0], 8);
        break;
    default:
        copy_pieces(to, to_strides[0], from.data, from.strides[0], from.shape[0], piece);
    }
}

void sdbs_copy_view(char *to, const int64_t *shape, sdbs_view from, int axes, int64_t item_bytes) {
    int64_t to_strides[SDBS_MAX_AXES];
    int64_t stride = item_bytes;
    for (int axis = axes; axis > 0; axis--) {
        to_strides[axis - 1] = stride;
        stride *= shape[axis - 1];
    }
    /* Trailing axes that are in one piece on both sides become one copy. */
    int64_t piece = item_bytes;
    while (axes > 0 && (from.shape[axes - 1] == 1 ||
                        (from.strides[axes - 1] == piece && to_strides[axes - 1] == piece)))
        piece *= from.shape[--axes];
    if (axes > 0)
        copy_axes(to, to_strides, from, axes, piece);
    else
        memcpy(to, from.data, (size_t)piece);
}

static void fill(char *to, int64_t bytes, const void *item, int64_t item_bytes) {
    memcpy(to, item, (size_t)item_bytes);
    for (int64_t filled = item_bytes; filled < bytes; filled *= 2)
        memcpy(to + filled, to, (size_t)sdbs_min(filled, bytes - filled));
}

void sdbs_stack(char *to, const int64_t *shape, const sdbs_view *views, int64_t count, int axes,
                int64_t item_bytes, const void *padding) {
    int64_t row_bytes = item_bytes;
    for (int axis = 0; axis < axes; axis++)
        row_bytes *= shape[axis];
    if (row_bytes == 0 || count == 0)
        return;
    if (padding)
        fill(to, count * row_bytes, padding, item_bytes);
    for (int64_t i = 0; i < count; i++)
        sdbs_copy_view(to + i * row_bytes, shape, views[i], axes, item_bytes);
}
