#include "core/codec/leaves.h"

#include <string.h>

#include "core/base/limits.h"
#include "core/base/numbers.h"
#include "core/rows/copy.h"

static void skip_sized(sdbs_span *form) {
    sdbs_span_take(form, sdbs_span_count(form));
}

static void skip_key(sdbs_span *form) {
    int tag = sdbs_span_byte(form);
    if (tag == SDBS_TAG_INT)
        sdbs_span_take(form, sizeof(int64_t));
    else if (tag == SDBS_TAG_STR || tag == SDBS_TAG_BYTES)
        skip_sized(form);
    else
        form->failed = true;
}

static sdbs_leaf read_array(sdbs_span *form, int tag) {
    char kind = (char)sdbs_span_byte(form);
    form->failed = form->failed || !kind || !strchr("biufc", kind);
    int64_t item_bytes = sdbs_span_count(form), axes = sdbs_span_count(form);
    form->failed = form->failed || item_bytes > 16 || axes >= SDBS_MAX_AXES;
    return (sdbs_leaf){tag, kind, (int)item_bytes, (int)axes};
}

static sdbs_leaf read_leaf(sdbs_span *form, int tag) {
    switch (tag) {
    case SDBS_TAG_NONE:
        return (sdbs_leaf){tag, 0, 0, 0};
    case SDBS_TAG_BOOL:
        return (sdbs_leaf){tag, 'b', 1, 0};
    case SDBS_TAG_INT:
        return (sdbs_leaf){tag, 'i', 8, 0};
    case SDBS_TAG_FLOAT:
        return (sdbs_leaf){tag, 'f', 8, 0};
    case SDBS_TAG_COMPLEX:
        return (sdbs_leaf){tag, 'c', 16, 0};
    case SDBS_TAG_STR:
    case SDBS_TAG_BYTES:
    case SDBS_TAG_LIST:
        return (sdbs_leaf){tag, 0, 1, 1};
    case SDBS_TAG_ARRAY:
    case SDBS_TAG_SCALAR:
    case SDBS_TAG_TENSOR:
        return read_array(form, tag);
    default:
        form->failed = true;
        return (sdbs_leaf){tag, 0, 0, 0};
    }
}

/* Returns where the next leaf goes. */
static sdbs_leaf *list_leaves(sdbs_span *form, sdbs_leaf *next, int depth) {
    int tag = sdbs_span_byte(form);
    form->failed = form->failed || depth > SDBS_MAX_NESTING;
    if (form->failed)
        return next;
    if (tag != SDBS_TAG_TUPLE && tag != SDBS_TAG_NAMED && tag != SDBS_TAG_MAPPING) {
        *next = read_leaf(form, tag);
        return next + 1;
    }
    if (tag == SDBS_TAG_NAMED)
        skip_sized(form);
    for (int64_t left = sdbs_span_count(form); left && !form->failed; left--) {
        if (tag == SDBS_TAG_MAPPING)
            skip_key(form);
        next = list_leaves(form, next, depth + 1);
    }
    return next;
}

int64_t sdbs_form_leaves(sdbs_span form, sdbs_leaf *leaves) {
    const sdbs_leaf *end = list_leaves(&form, leaves, 0);
    return form.failed ? -1 : end - leaves;
}

bool sdbs_leaf_read(const sdbs_leaf *leaf, sdbs_encoded *row, int64_t *shape,
                    sdbs_leaf_bytes *found) {
    int64_t bytes = leaf->item_bytes;
    for (int axis = 0; axis < leaf->axes; axis++) {
        shape[axis] = sdbs_span_count(&row->sizes);
        bytes = sdbs_multiply_capped(bytes, shape[axis]);
    }
    int packing = leaf->tag == SDBS_TAG_LIST ? sdbs_span_byte(&row->sizes) : 1;
    if (packing != 1 && packing != 2 && packing != 4 && packing != 8 &&
        packing != SDBS_PACKING_FLOATS)
        return false;
    bytes = sdbs_multiply_capped(bytes, sdbs_min(packing, 8));
    if (bytes >= SDBS_LARGE_VALUE)
        sdbs_span_align(&row->data);
    *found = (sdbs_leaf_bytes){sdbs_span_take(&row->data, bytes), bytes, packing};
    return found->data && !row->sizes.failed;
}
