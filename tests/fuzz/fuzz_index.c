#include "../core/index_properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_edited_index((sdbs_bytes){data, size}, sdbs_crc32c(0, data, size));
    look_up_all((sdbs_bytes){data, size}, NULL);
    return 0;
}
