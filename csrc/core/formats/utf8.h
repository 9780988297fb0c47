/* Tells UTF-8 from other bytes, by the rules of Python's decoder. */
#ifndef SDBS_FORMATS_UTF8_H
#define SDBS_FORMATS_UTF8_H

#include "core/formats/bytes.h"

/* How many bytes at the start of `text` are whole characters. */
size_t sdbs_utf8_prefix(sdbs_bytes text);

#endif
