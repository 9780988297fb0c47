#include "core/formats/framer.h"

#include <string.h>

/* Remembering each find keeps a file that lacks one of the two bytes from being searched anew for
 * every line. */
static const uint8_t *find(const uint8_t **found, sdbs_bytes block, int byte) {
    if (!*found || *found < block.data) {
        const uint8_t *at = memchr(block.data, byte, block.size);
        *found = at ? at : block.data + block.size;
    }
    return *found;
}

static sdbs_code give_held(sdbs_framer *framer, sdbs_bytes *line) {
    *line = (sdbs_bytes){framer->held, framer->held_size};
    framer->held_size = 0;
    framer->count++;
    return SDBS_OK;
}

sdbs_code sdbs_next_line(sdbs_framer *framer, sdbs_bytes *line, sdbs_error *error) {
    sdbs_bytes *block = &framer->block;
    if (framer->after_cr && block->size) {
        framer->after_cr = false;
        sdbs_bytes_take(block, block->data[0] == '\n');
    }
    if (block->size == 0)
        return framer->ended && framer->held_size ? give_held(framer, line) : SDBS_END;

    const uint8_t *lf = find(&framer->next_lf, *block, '\n');
    const uint8_t *cr = find(&framer->next_cr, *block, '\r');
    size_t size = (size_t)((lf < cr ? lf : cr) - block->data);
    if (size > framer->limit - framer->held_size)
        return sdbs_fail(error, SDBS_CORRUPT, "the line is longer than the limit of %zu bytes",
                         framer->limit);
    framer->after_cr = cr < lf;
    if (size < block->size && framer->held_size == 0) {
        *line = (sdbs_bytes){sdbs_bytes_take(block, size + 1).data, size};
        framer->count++;
        return SDBS_OK;
    }
    if (sdbs_framer_hold(framer, size, error))
        return error->code;
    if (block->size == 0)
        return SDBS_END;
    sdbs_bytes_take(block, 1);
    return give_held(framer, line);
}
