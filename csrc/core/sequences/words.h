/* A list of integers that grows. Each plan in this folder is one such list with no pointers in it,
 * so that it can be written to a file, and mapped by other processes. */
#ifndef SDBS_SEQUENCES_WORDS_H
#define SDBS_SEQUENCES_WORDS_H

#include "core/base/error.h"
#include "core/base/grow.h"

/* Starts zeroed. */
typedef struct sdbs_words {
    int64_t *data;
    int64_t count;
    int64_t capacity;
} sdbs_words;

/* Adds `count` words that are not yet written, and returns the first. NULL if out of memory. */
static inline int64_t *sdbs_words_add(sdbs_words *words, int64_t count) {
    if (!sdbs_grow(&words->data, &words->capacity, sdbs_max(words->count + count, 64),
                   sizeof *words->data))
        return NULL;
    words->count += count;
    return words->data + words->count - count;
}

/* Adds a copy of a struct or array that is made of int64_t. */
static inline bool sdbs_words_append(sdbs_words *words, const void *from, size_t bytes) {
    int64_t *to = sdbs_words_add(words, (int64_t)(bytes / sizeof *to));
    if (to && bytes)
        memcpy(to, from, bytes);
    return to;
}

/* Copies out the struct of sizes with which a plan ends. False if there are too few words, or if
 * a size is negative. */
static inline bool sdbs_words_ending(const int64_t *words, int64_t count, void *to, size_t bytes) {
    int64_t first = count - (int64_t)(bytes / sizeof *words);
    for (int64_t i = first; i < count; i++) {
        if (i < 0 || words[i] < 0)
            return false;
    }
    memcpy(to, words + first, bytes);
    return true;
}

static inline void sdbs_words_free(sdbs_words *words) {
    free(words->data);
    *words = (sdbs_words){0};
}

static inline sdbs_code sdbs_fail_plan(sdbs_error *error) {
    return sdbs_fail(error, SDBS_CORRUPT,
                     "a stored plan of these documents is damaged: remove the folder plans/ "
                     "from SDBS_INDEX_DIR, which by default is ~/.cache/sdbs/index");
}

#endif
