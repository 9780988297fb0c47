/* Brings together the rows that lie in one chunk, so that each chunk is visited once. */
#ifndef SDBS_FILES_GROUP_H
#define SDBS_FILES_GROUP_H

#include <stdint.h>

/* The numbers below `count`, with those of equal keys side by side and in order. Groups come in the
 * order of their first numbers: the keys 7 3 7 5 3 give 0 2 1 4 3. To be freed; NULL if there is
 * no memory. */
int64_t *sdbs_group(const int64_t *keys, int64_t count);

/* Where the group that begins at order[first] ends. */
static inline int64_t sdbs_group_end(const int64_t *keys, const int64_t *order, int64_t first,
                                     int64_t count) {
    int64_t end = first + 1;
    while (end < count && keys[order[end]] == keys[order[first]])
        end++;
    return end;
}

#endif
