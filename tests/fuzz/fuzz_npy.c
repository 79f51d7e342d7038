#include "harness.h"

#include "base/npy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bz_arena arena = {0};
    brazen_tensor tensor;
    brazen_error error;
    if (bz_parse_npy((bz_bytes){data, size}, &arena, &tensor, &error) == BRAZEN_OK) {
        fuzz_count_accepted();
        fuzz_touch(tensor.data, brazen_tensor_bytes(&tensor));
    }
    bz_arena_free(&arena);
    return 0;
}
