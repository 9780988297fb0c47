#include "../core/format_properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_example((sdbs_bytes){data, size});
    return 0;
}
