#include "../core/index_properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint64_t seed = sdbs_crc32c(0, data, size);
    sdbs_bytes input = {data, size};
    check_tar(input, seed);
    CHECK(parse_tar(input, INT64_MAX / 2, 1) == parse_tar(input, 700, seed));
    return 0;
}
