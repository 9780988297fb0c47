#include "core/sequences/integers.h"

#include <string.h>

#include "core/base/numbers.h"

#define INLINE static inline __attribute__((always_inline))
#define RUN 32 /* values between prefetches */
#define WRITE_AHEAD 2048
#define READ_AHEAD 512

/* Each loop below is written once. It is inlined with constant types, to be vectorised for each. */
#define FOR_TYPE(type, constant, statement)                                                        \
    switch (type) {                                                                                \
        CASE(SDBS_UINT8, constant, statement)                                                      \
        CASE(SDBS_INT8, constant, statement)                                                       \
        CASE(SDBS_UINT16, constant, statement)                                                     \
        CASE(SDBS_INT16, constant, statement)                                                      \
        CASE(SDBS_UINT32, constant, statement)                                                     \
        CASE(SDBS_INT32, constant, statement)                                                      \
        CASE(SDBS_UINT64, constant, statement)                                                     \
        CASE(SDBS_INT64, constant, statement)                                                      \
    }
#define CASE(value, constant, statement)                                                           \
    case value: {                                                                                  \
        const sdbs_integer constant = value;                                                       \
        statement;                                                                                 \
    } break;

#define LOAD(c_type)                                                                               \
    do {                                                                                           \
        c_type value;                                                                              \
        memcpy(&value, from + at * (int64_t)sizeof value, sizeof value);                           \
        return (int64_t)value;                                                                     \
    } while (0)

/* A uint64 past the range of int64 comes out negative. */
INLINE int64_t load(const char *from, sdbs_integer type, int64_t at) {
    switch (type) {
    case SDBS_UINT8:
        LOAD(uint8_t);
    case SDBS_INT8:
        LOAD(int8_t); // NOLINT(bugprone-signed-char-misuse, cert-str34-c): it is a number
    case SDBS_UINT16:
        LOAD(uint16_t);
    case SDBS_INT16:
        LOAD(int16_t);
    case SDBS_UINT32:
        LOAD(uint32_t);
    case SDBS_INT32:
        LOAD(int32_t);
    default:
        LOAD(int64_t);
    }
}

INLINE void store(char *to, sdbs_integer type, int64_t at, int64_t value) {
    if (type <= SDBS_INT8)
        memcpy(to + at, &(uint8_t){(uint8_t)value}, 1);
    else if (type <= SDBS_INT16)
        memcpy(to + at * 2, &(uint16_t){(uint16_t)value}, 2);
    else if (type <= SDBS_INT32)
        memcpy(to + at * 4, &(uint32_t){(uint32_t)value}, 4);
    else
        memcpy(to + at * 8, &value, 8);
}

INLINE __int128 least(sdbs_integer type) {
    return type % 2 ? -((__int128)1 << (8 * sdbs_integer_bytes(type) - 1)) : 0;
}

INLINE __int128 most(sdbs_integer type) {
    return ((__int128)1 << (8 * sdbs_integer_bytes(type) - type % 2)) - 1;
}

const char *sdbs_integer_name(sdbs_integer type) {
    static const char *const names[] = {"uint8",  "int8",  "uint16", "int16",
                                        "uint32", "int32", "uint64", "int64"};
    return names[type];
}

bool sdbs_integer_holds(sdbs_integer type, __int128 value) {
    return value >= least(type) && value <= most(type);
}

__int128 sdbs_integer_read(sdbs_integer type, const char *from) {
    int64_t value = load(from, type, 0);
    return type == SDBS_UINT64 ? (__int128)(uint64_t)value : (__int128)value;
}

/* A batch's memory has usually left the processor's cache, and is written half again as fast if it
 * is asked for ahead. */
INLINE void prefetch_run(const char *values, sdbs_integer type, int64_t at, uintptr_t ahead) {
    uintptr_t first = (uintptr_t)(values + at * sdbs_integer_bytes(type)) + ahead;
    for (int64_t byte = 0; byte < RUN * sdbs_integer_bytes(type); byte += 64)
        __builtin_prefetch((const void *)(first + (uintptr_t)byte)); // NOLINT(*no-int-to-ptr)
}

/* Returns the bits that any value has, once `low` is taken from it. */
INLINE uint64_t convert_run(char *restrict to, sdbs_integer to_type, const char *restrict from,
                            sdbs_integer from_type, int64_t at, int64_t count, uint64_t low) {
    uint64_t seen = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = load(from, from_type, at + i);
        store(to, to_type, at + i, value);
        seen |= (uint64_t)value - low;
    }
    return seen;
}

/* Returns whether all fitted. */
INLINE bool convert(char *restrict to, sdbs_integer to_type, const char *restrict from,
                    sdbs_integer from_type, int64_t count) {
    bool safe = least(to_type) <= least(from_type) && most(to_type) >= most(from_type);
    /* The values that both types hold are a power of two in number, from `low` on. */
    __int128 low = least(to_type) > least(from_type) ? least(to_type) : least(from_type);
    __int128 high = most(to_type) < most(from_type) ? most(to_type) : most(from_type);
    uint64_t seen = 0;
    int64_t at = 0;
    for (; at + RUN <= count; at += RUN) {
        prefetch_run(to, to_type, at, WRITE_AHEAD);
        prefetch_run(from, from_type, at, READ_AHEAD);
        seen |= convert_run(to, to_type, from, from_type, at, RUN, (uint64_t)low);
    }
    seen |= convert_run(to, to_type, from, from_type, at, count - at, (uint64_t)low);
    return safe || seen <= (uint64_t)(high - low);
}

INLINE bool convert_any(char *to, sdbs_integer to_type, const char *from, sdbs_integer from_type,
                        int64_t count) {
    FOR_TYPE(to_type, out, FOR_TYPE(from_type, in, return convert(to, out, from, in, count)))
    return false;
}

INLINE void count_run(char *to, sdbs_integer type, int64_t first, int64_t step, int64_t at,
                      int64_t count) {
    first += at * step;
    for (int64_t i = 0; i < count; i++, first += step)
        store(to, type, at + i, first);
}

INLINE void count_up(char *to, sdbs_integer type, int64_t first, int64_t step, int64_t count) {
    /* Vectors are stored faster where they do not cross a line of the cache. */
    int64_t at = sdbs_min(count, (int64_t)(-(uintptr_t)to % 32) / sdbs_integer_bytes(type));
    count_run(to, type, first, step, 0, at);
    for (; at + RUN <= count; at += RUN) {
        prefetch_run(to, type, at, WRITE_AHEAD);
        count_run(to, type, first, step, at, RUN);
    }
    count_run(to, type, first, step, at, count - at);
}

INLINE void count_any(char *to, sdbs_integer type, int64_t first, int64_t step, int64_t count){
    FOR_TYPE((sdbs_integer)(type | 1U), out, count_up(to, out, first, step, count))}

INLINE bool all_ones(const char *from, sdbs_integer type, int64_t count) {
    int64_t others = 0;
    for (int64_t i = 0; i < count; i++)
        others |= load(from, type, i) ^ 1;
    return !others;
}

#ifdef __x86_64__
#define WIDE __attribute__((target("avx2")))
#define HAS_WIDE __builtin_cpu_supports("avx2")
#else
#define WIDE
#define HAS_WIDE false
#endif

WIDE static bool convert_wide(char *to, sdbs_integer to_type, const char *from,
                              sdbs_integer from_type, int64_t count) {
    return convert_any(to, to_type, from, from_type, count);
}

WIDE static void count_wide(char *to, sdbs_integer type, int64_t first, int64_t step,
                            int64_t count) {
    count_any(to, type, first, step, count);
}

int64_t sdbs_integers_convert(char *to, sdbs_integer to_type, const char *from,
                              sdbs_integer from_type, int64_t count) {
    if (HAS_WIDE ? convert_wide(to, to_type, from, from_type, count)
                 : convert_any(to, to_type, from, from_type, count))
        return -1;
    int64_t at = 0, bytes = sdbs_integer_bytes(from_type);
    while (at < count - 1 &&
           sdbs_integer_holds(to_type, sdbs_integer_read(from_type, from + at * bytes)))
        at++;
    return at;
}

void sdbs_integers_count(char *to, sdbs_integer type, int64_t first, int64_t step, int64_t count) {
    if (HAS_WIDE)
        count_wide(to, type, first, step, count);
    else
        count_any(to, type, first, step, count);
}

bool sdbs_integers_are_ones(const char *from, sdbs_integer type, int64_t count) {
    FOR_TYPE((sdbs_integer)(type | 1U), in, return all_ones(from, in, count))
    return false;
}
