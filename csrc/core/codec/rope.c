#include "core/codec/rope.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/buffers.h"
#include "core/base/grow.h"
#include "core/base/numbers.h"

static void grow(sdbs_rope *rope, void *array, int64_t *capacity, int64_t needed, size_t each) {
    rope->failed = rope->failed || !sdbs_grow(array, capacity, sdbs_max(needed, 64), each);
}

char *sdbs_rope_extend(sdbs_rope *rope, int64_t size) {
    grow(rope, &rope->copied, &rope->copied_capacity, rope->copied_size + size, 1);
    if (rope->failed)
        return NULL;
    rope->size += size;
    rope->copied_size += size;
    return rope->copied + rope->copied_size - size;
}

void sdbs_rope_add(sdbs_rope *rope, const void *bytes, int64_t size) {
    char *to = size ? sdbs_rope_extend(rope, size) : NULL;
    if (to)
        memcpy(to, bytes, (size_t)size);
}

void sdbs_rope_add_byte(sdbs_rope *rope, int byte) {
    sdbs_rope_add(rope, &(char){(char)byte}, 1);
}

void sdbs_rope_add_count(sdbs_rope *rope, int64_t count) {
    for (; count >= 128; count /= 128)
        sdbs_rope_add_byte(rope, 128 + (int)(count % 128));
    sdbs_rope_add_byte(rope, (int)count);
}

void sdbs_rope_borrow(sdbs_rope *rope, const void *bytes, int64_t size) {
    grow(rope, &rope->loans, &rope->loan_capacity, rope->loan_count + 1, sizeof *rope->loans);
    if (rope->failed)
        return;
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it takes the count to be negative. */
    rope->loans[rope->loan_count++] = (sdbs_loan){rope->copied_size, bytes, size};
    rope->size += size;
}

void sdbs_rope_align(sdbs_rope *rope) {
    static const char zeros[SDBS_ALIGNMENT];
    sdbs_rope_add(rope, zeros, (int64_t)(-(uint64_t)rope->size % SDBS_ALIGNMENT));
}

void sdbs_rope_join(sdbs_rope *rope, const sdbs_rope *more) {
    int64_t done = 0;
    rope->failed = rope->failed || more->failed;
    for (int64_t i = 0; i <= more->loan_count; i++) {
        int64_t until = i < more->loan_count ? more->loans[i].after : more->copied_size;
        if (until > done)
            sdbs_rope_add(rope, more->copied + done, until - done);
        if (i < more->loan_count)
            sdbs_rope_borrow(rope, more->loans[i].bytes, more->loans[i].size);
        done = until;
    }
}

void sdbs_rope_copy(const sdbs_rope *rope, char *to) {
    int64_t done = 0;
    for (int64_t i = 0; i <= rope->loan_count; i++) {
        int64_t until = i < rope->loan_count ? rope->loans[i].after : rope->copied_size;
        if (until > done)
            to = mempcpy(to, rope->copied + done, (size_t)(until - done));
        if (i < rope->loan_count)
            to = mempcpy(to, rope->loans[i].bytes, (size_t)rope->loans[i].size);
        done = until;
    }
}

void sdbs_rope_clear(sdbs_rope *rope) {
    rope->size = rope->copied_size = rope->loan_count = 0;
    rope->failed = false;
}

void sdbs_rope_free(sdbs_rope *rope) {
    free(rope->copied);
    free(rope->loans);
    *rope = (sdbs_rope){0};
}
