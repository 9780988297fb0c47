#include "core/formats/framer.h"

#include <stdlib.h>
#include <string.h>

void sdbs_framer_feed(sdbs_framer *framer, sdbs_bytes block) {
    framer->block = block;
    framer->ended = block.size == 0;
    framer->next_lf = framer->next_cr = NULL;
}

void sdbs_framer_free(sdbs_framer *framer) {
    free(framer->held);
    framer->held = NULL;
    framer->held_size = framer->held_capacity = 0;
}

sdbs_code sdbs_framer_hold(sdbs_framer *framer, size_t size, sdbs_error *error) {
    if (size == 0)
        return SDBS_OK;
    size_t needed = framer->held_size + size;
    if (needed > framer->held_capacity) {
        size_t capacity = needed + needed / 2;
        uint8_t *grown = realloc(framer->held, capacity);
        if (!grown)
            return sdbs_fail_memory(error);
        framer->held = grown;
        framer->held_capacity = capacity;
    }
    memcpy(framer->held + framer->held_size, sdbs_bytes_take(&framer->block, size).data, size);
    framer->held_size = needed;
    return SDBS_OK;
}

sdbs_code sdbs_framer_peek(sdbs_framer *framer, size_t size, const uint8_t **start,
                           sdbs_error *error) {
    size_t available = framer->block.size;
    if (framer->held_size == 0 && size <= available) {
        *start = framer->block.data;
        return SDBS_OK;
    }
    size_t missing = size > framer->held_size ? size - framer->held_size : 0;
    sdbs_code code = sdbs_framer_hold(framer, missing < available ? missing : available, error);
    *start = framer->held;
    return code == SDBS_OK && missing > available ? SDBS_END : code;
}

void sdbs_framer_pass(sdbs_framer *framer, size_t size) {
    if (framer->held_size == 0)
        sdbs_bytes_take(&framer->block, size);
    framer->held_size = 0;
    framer->offset += (int64_t)size;
}
