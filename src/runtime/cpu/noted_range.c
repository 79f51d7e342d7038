// A step's epilogue notes the range of what it stores, for the Reduce steps that follow it.
#include "runtime/cpu/noted_range.h"

#include "base/words.h"
#include "runtime/cpu/chain.h"

#include <math.h>
#include <string.h>

static bool finds_one_extreme(const bz_cpu_step *step) {
    const bz_combine combine = step->params.combine;
    return strcmp(step->op->name, "Reduce") == 0 && bz_elements(step->shape) == 1 &&
           (combine == BZ_COMBINE_MIN || combine == BZ_COMBINE_MAX) && !step->params.in_double &&
           step->in[0].dtype == BRAZEN_F32;
}

// Whether each element goes through the chain, with its last value alone. A convolution of floats
// may compute some again, directly.
static bool stores_by_chain(const bz_cpu_step *step) {
    const bool may_redo = strcmp(step->op->name, "Conv") == 0 && !step->has_scales &&
                          (step->in[1].shape.dims[3] > 1 || step->params.skips_zero_weights);
    return step->chain && step->out_count == 1 && step->out[0].dtype == BRAZEN_F32 &&
           (step->gives_sums || !step->short_epilogue.holds) && !may_redo &&
           bz_has_word("Map Linear Conv Norm", step->op->name);
}

static bool is_whole_buffer(const bz_plan *plan, const bz_cpu_view *view) {
    return bz_elements(view->shape) * (int64_t)sizeof(float) == plan->buffers[view->buffer].bytes;
}

void bz_cpu_offer_range(const bz_plan *plan, bz_cpu_step *steps, int index) {
    bz_cpu_step *const reduce = &steps[index];
    if (index == 0 || !finds_one_extreme(reduce)) return;
    bz_cpu_step *const maker = &steps[index - 1 - steps[index - 1].reads_noted_range];
    const bz_cpu_view *x = &reduce->in[0];
    if (!stores_by_chain(maker) || maker->out[0].buffer != x->buffer || !is_whole_buffer(plan, x) ||
        !is_whole_buffer(plan, &maker->out[0]) || !bz_layout_is_contiguous(&x->layout))
        return;
    reduce->reads_noted_range = true;
    maker->chain->notes_range = true;
    maker->chain->links[maker->chain->link_count].kind = BZ_LINK_END_WITH_RANGE;
}

void bz_cpu_begin_range(const bz_cpu_call *call) {
    if (call->step->chain && call->step->chain->notes_range)
        call->range->above = call->range->below = 0;
}

static void raise_to(atomic_int *highest, int bits) {
    int seen = atomic_load_explicit(highest, memory_order_relaxed);
    while (seen < bits && !atomic_compare_exchange_weak(highest, &seen, bits)) continue;
}

void bz_cpu_note_range(const bz_cpu_call *call, bz_cpu_range_bits range) {
    raise_to(&call->range->above, range.above);
    raise_to(&call->range->below, range.below);
}

bool bz_cpu_noted_extreme(const bz_cpu_call *call, float *extreme) {
    if (!call->step->reads_noted_range) return false;
    float sizes[2];
    memcpy(sizes, (int32_t[]){call->range->above, call->range->below}, sizeof sizes);
    *extreme = call->step->params.combine == BZ_COMBINE_MAX ? sizes[0] : -sizes[1];
    return *extreme != 0 && !isnan(sizes[0]) && !isnan(sizes[1]);
}
