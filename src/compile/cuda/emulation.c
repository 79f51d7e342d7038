#include "compile/cuda/emulation.h"

#include "compile/cuda/steps.h"
#include "compile/cuda/tactic.h"

// What passes between the nodes of one step never leaves its registers. It is narrowed only for
// the tensor cores.
static void keep_inner_values_wide(const bz_kernel_step *step) {
    for (int i = 0; i + 1 < step->member_count; i++) {
        bz_value *inner = step->members[i]->out[0].value;
        if (bz_is_narrow_float(inner->dtype) && !step->members[i + 1]->op->factors)
            inner->dtype = BRAZEN_F32;
    }
}

brazen_status bz_cuda_prepare_emulation(bz_graph *graph, const bz_target *gpu, brazen_error *err) {
    bz_kernel_steps steps;
    BZ_TRY(bz_cuda_prepare(graph, gpu, err));
    BZ_TRY(bz_list_kernel_steps(graph, gpu, BRAZEN_F32, &steps, err));
    for (int i = 0; i < steps.count; i++) keep_inner_values_wide(&steps.items[i]);
    return BRAZEN_OK;
}
