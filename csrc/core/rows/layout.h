/* What the rows of a table look like: their structure, and the type of each column.
 *
 * The structure is a list of parts, each followed by its children. For the element
 * {"image": pixels, "size": (height, width)} there are five parts and three columns:
 *
 *     part     0        1        2       3     4
 *     node     mapping  leaf     tuple   leaf  leaf
 *     key               "image"  "size"
 *     column   0        0        1       1     2
 *
 * Shapes are not part of a layout, since they may differ from row to row. A finished layout never
 * changes, and is counted by reference. */
#ifndef SDBS_ROWS_LAYOUT_H
#define SDBS_ROWS_LAYOUT_H

#include <stdatomic.h>

#include "core/rows/keep.h"

typedef enum sdbs_content {
    SDBS_NUMBERS, /* an array of items that are nothing but their bytes */
    SDBS_TEXT,    /* UTF-8 */
    SDBS_BYTES,
    SDBS_OBJECTS, /* something that only the host can read */
} sdbs_content;

/* What one value becomes in the host. In a batch, numbers are always an array. */
typedef enum sdbs_appearance {
    /* An array, or with no axes a NumPy scalar. In text, bytes that are not UTF-8 are escaped, as
     * they are in file names. */
    SDBS_AS_USUAL,
    /* A Python number, or with one axis a list of them. Text may hold encoded surrogates. */
    SDBS_AS_PYTHON,
    SDBS_AS_ARRAY, /* even with no axes */
    SDBS_AS_TENSOR,
} sdbs_appearance;

typedef struct sdbs_type {
    sdbs_content content;
    sdbs_appearance appearance;
    int axes;           /* of one value; 1 for text and bytes */
    int64_t item_bytes; /* 1 for text and bytes */
    char kind;          /* NumPy's letter for plain numbers (b, i, u, f, c); otherwise 0 */
    /* For other items, such as dates: the host's dtype, and a number that is equal for equal ones.
     */
    void *dtype;
    uint64_t dtype_hash;
} sdbs_type;

#define SDBS_TEXT_TYPE ((sdbs_type){.content = SDBS_TEXT, .axes = 1, .item_bytes = 1})
#define SDBS_BYTES_TYPE ((sdbs_type){.content = SDBS_BYTES, .axes = 1, .item_bytes = 1})

static inline sdbs_type sdbs_numbers_type(char kind, int64_t item_bytes, int axes) {
    return (sdbs_type){.axes = axes, .item_bytes = item_bytes, .kind = kind};
}

/* A key of a mapping, or the class of a named tuple; all zero for neither. C code needs to give
 * only `text`. Both pointers are borrowed, so the layout's keeper should hold what is not static.
 */
typedef struct sdbs_name {
    const char *text; /* NULL unless the key is text */
    void *object;     /* the host's own, if it has one */
    uint64_t hash;    /* stands for `text` where that is NULL */
} sdbs_name;

typedef enum sdbs_node { SDBS_LEAF, SDBS_TUPLE, SDBS_MAPPING } sdbs_node;

typedef struct sdbs_part {
    sdbs_node node;
    int children;
    sdbs_name key;  /* in its parent, if that is a mapping */
    sdbs_name like; /* of a named tuple: an example of its class */
    int column;     /* the first in or after this part */
    int end;        /* the first part that is not within this one */
} sdbs_part;

typedef struct sdbs_layout {
    uint64_t signature; /* equal for layouts of the same structure and types */
    int column_count;
    int part_count;
    sdbs_type *types;
    sdbs_part *parts;
    bool has_objects;
    sdbs_keeper keeper;
    /* Private. */
    atomic_long references;
    int64_t part_capacity, type_capacity;
    bool failed;
} sdbs_layout;

/* To build a layout, add its parts in order and then finish it:
 *
 *     sdbs_layout *layout = sdbs_layout_new();
 *     sdbs_layout_add_group(layout, (sdbs_name){0}, SDBS_MAPPING, 2, (sdbs_name){0});
 *     sdbs_layout_add_leaf(layout, (sdbs_name){.text = "path"}, SDBS_TEXT_TYPE);
 *     sdbs_layout_add_leaf(layout, (sdbs_name){.text = "label"}, sdbs_numbers_type('i', 8, 0));
 *     layout = sdbs_layout_finish(layout);
 *
 * Only the last call needs a check: it gives NULL if any of them ran out of memory. */
sdbs_layout *sdbs_layout_new(void);
void sdbs_layout_add_group(sdbs_layout *layout, sdbs_name key, sdbs_node node, int children,
                           sdbs_name like);
void sdbs_layout_add_leaf(sdbs_layout *layout, sdbs_name key, sdbs_type type);
/* Adds all of `other`. Unless `type` is NULL, a leaf of that type replaces its part `replaced`. */
void sdbs_layout_add_copy(sdbs_layout *layout, sdbs_name key, sdbs_layout *other, int replaced,
                          const sdbs_type *type);
sdbs_layout *sdbs_layout_finish(sdbs_layout *layout);

sdbs_layout *sdbs_layout_retain(sdbs_layout *layout);
/* Takes NULL too. May enter the host. */
void sdbs_layout_release(void *layout);

/* The child of `part` that has this key, or -1. Part 0 is the whole element. */
int sdbs_layout_find(const sdbs_layout *layout, int part, const char *key);
/* The child of `part` at this index, which counts from the end if it is negative; or -1. */
int sdbs_layout_child(const sdbs_layout *layout, int part, int64_t index);

/* The first column after those of `part`. */
static inline int sdbs_layout_column_after(const sdbs_layout *layout, int part) {
    int end = layout->parts[part].end;
    return end < layout->part_count ? layout->parts[end].column : layout->column_count;
}

#endif
