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

static void reverse_bytes(char *data, int64_t bytes, int width) {
    for (char *item = data; item < data + bytes; item += width) {
        for (int i = 0; i < width / 2; i++) {
            char byte = item[i];
            item[i] = item[width - 1 - i];
            item[width - 1 - i] = byte;
        }
    }
}

static void widen(char *restrict to, const char *restrict from, int64_t count, int narrow_bytes) {
    switch (narrow_bytes) {
#define WIDEN(type)                                                                                \
    case sizeof(type):                                                                             \
        for (int64_t i = 0; i < count; i++) {                                                      \
            type item;                                                                             \
            memcpy(&item, from + i * sizeof item, sizeof item);                                    \
            memcpy(to + i * sizeof(int64_t), &(int64_t){(int64_t)item}, sizeof(int64_t));          \
        }                                                                                          \
        break
        WIDEN(int8_t);
        WIDEN(int16_t);
        WIDEN(int32_t);
    default:
        memcpy(to, from, (size_t)count * sizeof(int64_t));
    }
}

void sdbs_copy_cell(char *to, const int64_t *shape, const sdbs_cell *cell, const sdbs_type *type,
                    const void *padding) {
    int64_t own[SDBS_MAX_AXES], strides[SDBS_MAX_AXES], item_bytes = type->item_bytes;
    int64_t bytes = sdbs_cell_shape(cell, type, own), room = item_bytes;
    bool one_piece = !cell->strides;
    for (int64_t axis = type->axes - 1, stride = item_bytes; axis >= 0; stride *= own[axis--]) {
        strides[axis] = cell->strides ? cell->strides[axis] : stride;
        room *= shape[axis];
        one_piece &= axis == 0 || own[axis] == shape[axis];
    }
    /* The padding is swapped with the rest below, so it starts swapped. */
    char swapped[32];
    if (padding && cell->swap_bytes) {
        reverse_bytes(memcpy(swapped, padding, (size_t)item_bytes), item_bytes, cell->swap_bytes);
        padding = swapped;
    }
    int64_t unpadded = one_piece ? bytes : 0;
    if (padding && room > bytes)
        fill(to + unpadded, room - unpadded, padding, item_bytes);
    if (cell->narrow_bytes)
        widen(to, cell->data, bytes / item_bytes, cell->narrow_bytes);
    else if (one_piece)
        memcpy(to, cell->data, (size_t)bytes);
    else if (bytes)
        sdbs_copy_view(to, shape, (sdbs_view){cell->data, own, strides}, type->axes, item_bytes);
    if (cell->swap_bytes)
        reverse_bytes(to, room, cell->swap_bytes);
}
