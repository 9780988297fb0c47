#include "core/formats/utf8.h"

/* The length of the character that starts with a byte past ASCII, or 0 if it is none. The bounds of
 * its second byte rule out longer spellings than needed, surrogates, and what is past U+10FFFF. */
static size_t wide_length(const uint8_t *at, size_t left) {
    size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    uint8_t least = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t most = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    if (at[0] < 0xc2 || at[0] > 0xf4 || length > left || at[1] < least || at[1] > most)
        return 0;
    for (size_t i = 2; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
    }
    return length;
}

size_t sdbs_utf8_prefix(sdbs_bytes text) {
    size_t at = 0;
    while (at < text.size) {
        for (; text.size - at > 16; at += 16) {
            uint64_t words[2];
            memcpy(words, text.data + at, sizeof words);
            if ((words[0] | words[1]) & 0x8080808080808080U)
                break;
        }
        for (size_t stop = at + 16; at < stop && at < text.size;) {
            size_t length = text.data[at] < 0x80 ? 1 : wide_length(text.data + at, text.size - at);
            if (length == 0)
                return at;
            at += length;
        }
    }
    return at;
}
