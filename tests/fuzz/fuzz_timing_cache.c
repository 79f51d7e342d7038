// The cache of kernel timings: reading it, and writing it again.
#include "harness.h"

#include "compile/cuda/selection.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bz_candidate candidates[] = {{.name = "first 1x1"}, {.name = "second 2x2"}};
    bz_kernel_class class = {.candidates.list = {candidates, BZ_COUNT(candidates)},
                             .key = {"0123456789abcdef0123456789abcdef"}};
    const bz_backend_options options = {.timing_cache =
                                            fuzz_write("timings", (bz_bytes){data, size})};
    bz_selection selection = {.options = &options, .classes = {(bz_kernel_class *[]){&class}, 1}};
    bz_recall_choices(&selection);
    if (class.is_settled) fuzz_count_accepted();
    const int choice = class.choice;
    class.choice = 0;
    bz_remember_choices(&selection);
    bz_recall_choices(&selection);
    if (class.choice != choice) abort(); // writing lost or changed a line
    return 0;
}
