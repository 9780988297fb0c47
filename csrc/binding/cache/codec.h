/* Elements to and from the bytes that core/codec/encoding.h lays out. */
#ifndef SDBS_BINDING_CACHE_CODEC_H
#define SDBS_BINDING_CACHE_CODEC_H

#include "binding/array.h"
#include "binding/element.h"
#include "core/codec/encoding.h"

/* The module of the rare cases that are easier in Python. */
#define SDBS_VALUES_MODULE "sdbs._cache.values"

/* Starts zeroed, but for `dump`. */
typedef struct sdbs_encoder {
    /* Borrowed, or NULL. dump(value) gives bytes for whatever would otherwise be refused, or would
     * come back as another type. */
    PyObject *dump;
    PyObject *lenders; /* a list of what the drafts borrow from */
    PyObject *classes; /* a dict: named tuple classes, and the bytes that stand for them */
} sdbs_encoder;

/* Replaces what `draft` held. It stays valid until the encoder is cleared. Returns 0 or -1. */
int sdbs_encode(sdbs_encoder *encoder, PyObject *element, sdbs_draft *draft);
void sdbs_encoder_clear(sdbs_encoder *encoder);

/* Starts zeroed. All but `classes` are borrowed, and may be NULL. Threads may share one that was
 * given a dict for `classes`. */
typedef struct sdbs_decoder {
    PyObject *load; /* undoes `dump` */
    /* A memoryview of the bytes. Large arrays then lie in it, if it is writable and aligned. */
    PyObject *lender;
    sdbs_buffers *buffers; /* for the arrays that it makes */
    PyObject *classes;
} sdbs_decoder;

/* Whatever the bytes are, gives an element or raises: CorruptDataError if they are not a row. */
PyObject *sdbs_decode(sdbs_decoder *decoder, const sdbs_encoded *row);
void sdbs_decoder_clear(sdbs_decoder *decoder);

/* Raises that CorruptDataError. Returns NULL. */
PyObject *sdbs_not_a_row(void);

/* NumPy's number for a type that a kind and a size are enough to name, or NPY_NOTYPE. */
int sdbs_number_type(int kind, int64_t bytes);

#endif
