#include "../core/format_properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint64_t seed = sdbs_crc32c(0, data, size);
    uint8_t *file = copy_of((sdbs_bytes){data, size});
    check_framing(sdbs_next_tfrecord, model_tfrecord, (sdbs_bytes){file, size}, seed);
    repair_checksums(file, size);
    check_framing(sdbs_next_tfrecord, model_tfrecord, (sdbs_bytes){file, size}, seed);
    free(file);
    return 0;
}
