// What can be checked of the GPU back end without a GPU: that laying operands out for it keeps a
// graph's meaning, and that its kernels compile.
#include "compile/cuda/nvrtc.h"
#include "support/kernel_cases.h"
#include "support/test.h"

#include <string.h>

static void keeps_its_meaning_and_compiles(void **state) {
    const kernel_case *given = *state;
    prepared_case prepared = prepare_kernel_case(given);
    bz_graph *reference = test_specialize(prepared.source);
    // A number near a tie takes the other level once what precedes it is rounded.
    const bool has_own_levels = strstr(given->text, "QuantizeLinear");
    const double tolerance = given->levels                     ? 0.15
                             : has_own_levels                  ? 1e-2
                             : given->precision == BRAZEN_F32  ? 1e-6
                             : given->precision == BRAZEN_BF16 ? 2e-2
                                                               : 3e-3;
    REQUIRE(test_graph_error(prepared.graph, reference) < tolerance);
    bz_graph_destroy(reference);

    unsigned compiled = 0;
    for (int step = 0; step < prepared.steps.count; step++) {
        bz_candidates candidates = list_candidates(&prepared, &prepared.steps.items[step]);
        for (int i = 0; i < candidates.list.count; i++) {
            const bz_candidate *candidate = &candidates.list.items[i];
            const unsigned least = candidate->least_shared_bytes;
            assert_true((int)(least ? least : candidate->shared_bytes) <=
                        prepared.gpu.shared_bytes);
            assert_true((int)candidate->shared_bytes <= prepared.gpu.own_shared_bytes);
            if (!(variants_met(given, candidate) & ~compiled)) continue;
            bz_cuda_unit unit = {candidate->name, candidate->source};
            EXPECT_OK(bz_cuda_compile(&unit, 1, &(bz_nvrtc_options){&prepared.gpu}, err));
            if (unit.code.size > 0) compiled |= variants_met(given, candidate);
            bz_cuda_free_code(&unit, 1);
        }
        bz_free_candidates(&candidates);
    }
    free_prepared_case(&prepared);
    assert_int_equal(compiled, all_variants(given));
}

int main(int argc, char **argv) {
    return run_kernel_cases(keeps_its_meaning_and_compiles, argc, argv);
}
