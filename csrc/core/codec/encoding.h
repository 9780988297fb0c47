/* A row as bytes: in a cache, and on its way to another process. This layout is permanent.
 *
 * An element is written depth first into three strings:
 *
 *     form    its structure, keys, dtypes and ranks: what the rows of a dataset share
 *     sizes   its shapes and lengths
 *     data    its values
 *
 * A row leaves out the first or the first two where they equal those of a model row:
 *
 *     u64 origin | count F | count S | form (F bytes) | sizes (S - 1 bytes) | data
 *                  0: the model's  0: the model's
 *
 * Numbers are little-endian and need no alignment; counts are as in rope.h. In the data, a value
 * of SDBS_LARGE_VALUE bytes or more starts a multiple of 64 bytes from the start. */
#ifndef SDBS_CODEC_ENCODING_H
#define SDBS_CODEC_ENCODING_H

#include <stddef.h>

#include "core/codec/rope.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "sdbs needs a little-endian platform");

#define SDBS_LARGE_VALUE 1024

/* Each value starts with its tag, in the form. What follows goes to: */
typedef enum sdbs_tag {
    /*                           form                      sizes           data        */
    SDBS_TAG_NONE = 1,     /*                                                       */
    SDBS_TAG_BOOL = 2,     /*                                           u8          */
    SDBS_TAG_INT = 3,      /*                                           i64         */
    SDBS_TAG_BIG_INT = 4,  /*                           bytes           as "-0x1f"  */
    SDBS_TAG_FLOAT = 5,    /*                                           f64         */
    SDBS_TAG_COMPLEX = 6,  /*                                           f64, f64    */
    SDBS_TAG_STR = 7,      /*                           bytes           UTF-8       */
    SDBS_TAG_BYTES = 8,    /*                           bytes           themselves  */
    SDBS_TAG_ARRAY = 9,    /* dtype, rank               each dimension  in C order  */
    SDBS_TAG_SCALAR = 10,  /* NumPy's: as an array of rank 0                        */
    SDBS_TAG_TENSOR = 11,  /* PyTorch's: as an array                                */
    SDBS_TAG_LIST = 12,    /*                           count, packing  the items   */
    SDBS_TAG_TUPLE = 13,   /* count, the items                                      */
    SDBS_TAG_NAMED = 14,   /* bytes, "module name field...", then as a tuple        */
    SDBS_TAG_MAPPING = 15, /* count; each key, with all three of its parts, then its value */
    /* Never in a cache: what a hook made of a value, or of a named tuple's class. */
    SDBS_TAG_FOREIGN = 16,       /* as bytes */
    SDBS_TAG_FOREIGN_NAMED = 17, /* as a named tuple */
    /* A date, a decimal or the like, as bytes: the name of its kind, a space, and its spelling. */
    SDBS_TAG_SPELLED = 18,
} sdbs_tag;

/* A dtype is NumPy's letter for its kind, then a count: the item's bytes. That count is in the form
 * for numbers (b, i, u, f, c) and in the sizes for strings (S, U). Any other is this letter, a
 * count, and so many bytes of JSON: NumPy's description of it. */
#define SDBS_DTYPE_DESCRIBED '*'

/* A list's packing is 1, 2, 4 or 8 for signed integers of so many bytes, or one of these. */
#define SDBS_PACKING_FLOATS 9
#define SDBS_PACKING_VALUES 0 /* any values, whose forms go to the sizes */

/* Bytes being read. A read past the end gives nothing and leaves it `failed`. */
typedef struct sdbs_span {
    const char *bytes;
    int64_t size;
    int64_t read;
    bool failed;
} sdbs_span;

static inline const char *sdbs_span_take(sdbs_span *span, int64_t size) {
    span->failed = span->failed || size > span->size - span->read;
    if (span->failed)
        return NULL;
    span->read += size;
    return span->bytes + span->read - size;
}

static inline int sdbs_span_byte(sdbs_span *span) {
    const char *byte = sdbs_span_take(span, 1);
    return byte ? (unsigned char)*byte : 0;
}

/* Never negative. */
int64_t sdbs_span_count(sdbs_span *span);
/* Skips what sdbs_rope_align added. */
void sdbs_span_align(sdbs_span *span);

/* A row being written, and a row being read. */
typedef struct sdbs_draft {
    sdbs_rope form, sizes, data; /* only `data` borrows */
} sdbs_draft;

typedef struct sdbs_encoded {
    uint64_t origin;
    sdbs_span form, sizes, data;
} sdbs_encoded;

void sdbs_draft_clear(sdbs_draft *draft);
void sdbs_draft_free(sdbs_draft *draft);
/* Valid until the draft changes. Its data is empty. */
sdbs_encoded sdbs_draft_outline(const sdbs_draft *draft);

bool sdbs_span_equal(sdbs_span one, sdbs_span other);

/* Adds all of a row but its data. `model` may be NULL. */
void sdbs_head_write(sdbs_rope *to, const sdbs_encoded *row, const sdbs_encoded *model);
/* Reads the same, and leaves `from` failed if it is not there. */
void sdbs_head_read(sdbs_span *from, sdbs_encoded *row, const sdbs_encoded *model);

/* A message is a count and so many rows, each the model of the next:
 *
 *     head | count: data bytes | if those are SDBS_LARGE_VALUE or more, alignment | data
 */
void sdbs_message_write(sdbs_rope *to, const sdbs_draft *draft, uint64_t origin,
                        const sdbs_draft *previous);
/* `row` holds the previous row, or zeros. */
void sdbs_message_read(sdbs_span *from, sdbs_encoded *row);

#endif
