#include "../core/format_properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_framing(sdbs_next_line, model_line, (sdbs_bytes){data, size}, sdbs_crc32c(0, data, size));
    return 0;
}
