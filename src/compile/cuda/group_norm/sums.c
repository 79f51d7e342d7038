#include "compile/cuda/group_norm/sums.h"

#include "compile/cuda/candidate.h"
#include "compile/cuda/fusion.h"
#include "compile/cuda/group_norm/group_norm.h"
#include "compile/cuda/hopper/hopper.h"
#include "passes/tools/weights.h"

// A smaller input is read from the cache in hardly more time than the slots are.
enum { LEAST_ELEMENTS = 1 << 22, LEAST_GROUPS = 8, PIXELS_FOR_EACH_SLOT = 10 };

const bz_op bz_op_moments_of_sums = {.name = "MomentsOfSums"};

static bool is_in_a_fusion(const bz_kernel_steps *steps, int step) {
    for (const bz_kernel_step *own = steps->items; own < steps->items + steps->count; own++)
        for (int i = 0; own->fusion && i < BZ_MAX_PARTS; i++)
            if (own->fusion->parts[i].step == step) return true;
    return false;
}

// The product whose result is x[B,P,C], in that order; or -1.
static int find_product(const bz_kernel_steps *steps, int reader, bz_view x) {
    for (int s = reader - 1; s >= 0; s--) {
        const bz_node *node = &steps->items[s].node;
        if (bz_has_weights(node) && node->out_count == 1 && bz_same_view(node->out[0], x) &&
            bz_channels(node->shape) == x.shape.dims[2])
            return is_in_a_fusion(steps, s) ? -1 : s;
    }
    return -1;
}

static brazen_status take_sums(bz_arena *arena, const bz_target *gpu, bz_kernel_steps *steps,
                               int reader, brazen_error *err) {
    bz_node *moments = &steps->items[reader].node;
    const bz_view x = moments->in[0];
    const int64_t *dims = x.shape.dims, groups = moments->params.groups;
    const int summed = bz_width_dividing(dims[2] / groups, 8),
              maker = find_product(steps, reader, x);
    if (maker < 0 || bz_elements(x.shape) < LEAST_ELEMENTS || groups < LEAST_GROUPS ||
        dims[2] / summed > BZ_GROUP_NORM_THREADS || !bz_is_narrow_float(x.value->dtype))
        return BRAZEN_OK;
    bz_kernel_step *product = &steps->items[maker];
    const brazen_shape shape =
        BZ_SHAPE(dims[0], bz_ceil_div(dims[1], PIXELS_FOR_EACH_SLOT), dims[2] / summed, 2);
    if (!bz_hopper_can_sum(&product->node, gpu, shape)) return BRAZEN_OK;
    bz_value *value = BZ_NEW(arena, bz_value, 1);
    bz_view *in = BZ_NEW(arena, bz_view, 1);
    if (!value || !in) return bz_out_of_memory(err);
    *value = (bz_value){steps->value_count++, BRAZEN_F32, BZ_SUMS_HEADER + bz_elements(shape),
                        x.value->producer};
    *in = (bz_view){value, shape, bz_layout_dense(bz_elements(shape))};
    product->leaves_sums = true;
    product->node.out[1] = *in;
    product->node.epilogue.outputs[product->node.out_count++] = product->node.epilogue.outputs[0];
    moments->op = &bz_op_moments_of_sums;
    moments->in = in;
    return BRAZEN_OK;
}

brazen_status bz_take_sums_from_products(bz_graph *graph, const bz_target *gpu,
                                         bz_kernel_steps *steps, brazen_error *err) {
    for (int s = 0; s < steps->count && gpu->has_warpgroups; s++)
        if (steps->items[s].node.op == &bz_op_moments)
            BZ_TRY(take_sums(&graph->arena, gpu, steps, s, err));
    return BRAZEN_OK;
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    const int64_t *slots = node->in[0].shape.dims, *out = node->shape.dims;
    const int64_t *x = candidates->step->members[0]->in[0].shape.dims;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, out[0] * out[1], BZ_GROUP_NORM_THREADS, 1,
                         "general.moments of sums"))
        return;
    BZ_DEFINE(kernel.source, {"IMAGES", slots[0]}, {"CAPACITY", slots[1]}, {"RUNS", slots[2]},
              {"PIXELS", x[1]}, {"CHUNKS", out[1]}, {"CHUNK_PIXELS", node->params.count},
              {"GROUPS", out[2]}, {"GROUP_SIZE", x[2] / out[2]}, {"SUMS_HEADER", BZ_SUMS_HEADER});
    bz_end_kernel(&kernel, "moments_of_sums.cu", bz_memory_estimate(node));
}

const bz_tactic bz_moments_of_sums_tactic = {&bz_op_moments_of_sums, false, offer};
