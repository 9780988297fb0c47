/* Runs of integers of any width: converted, filled and counted up, with vector instructions.
 *
 * Nothing here needs to be aligned. */
#ifndef SDBS_SEQUENCES_INTEGERS_H
#define SDBS_SEQUENCES_INTEGERS_H

#include <stdbool.h>
#include <stdint.h>

/* Twice the logarithm of the size in bytes, plus one if signed. */
typedef enum sdbs_integer {
    SDBS_UINT8,
    SDBS_INT8,
    SDBS_UINT16,
    SDBS_INT16,
    SDBS_UINT32,
    SDBS_INT32,
    SDBS_UINT64,
    SDBS_INT64,
} sdbs_integer;

static inline sdbs_integer sdbs_integer_of(int64_t bytes, bool is_signed) {
    return (sdbs_integer)(2 * __builtin_ctzll((uint64_t)bytes) + is_signed);
}

static inline int64_t sdbs_integer_bytes(sdbs_integer type) {
    return INT64_C(1) << (type / 2);
}

const char *sdbs_integer_name(sdbs_integer type);
bool sdbs_integer_holds(sdbs_integer type, __int128 value);
__int128 sdbs_integer_read(sdbs_integer type, const char *from);

/* Returns the place of the first value that `to_type` cannot hold, or -1 if it held them all. */
int64_t sdbs_integers_convert(char *to, sdbs_integer to_type, const char *from,
                              sdbs_integer from_type, int64_t count);
/* Writes first, first + step and so on. They must fit. */
void sdbs_integers_count(char *to, sdbs_integer type, int64_t first, int64_t step, int64_t count);
bool sdbs_integers_are_ones(const char *from, sdbs_integer type, int64_t count);

#endif
