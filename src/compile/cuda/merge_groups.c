#include "compile/cuda/merge_groups.h"

#include "compile/cuda/portable/portable.h"

// The fewest groups whose channels lie in whole pieces, and then as many more as cost nothing: up
// to the narrowest tile of a product, or to one step of the kernel for groups.
static int groups_to_merge(const bz_node *node, const bz_target *gpu) {
    enum { MOST_CHANNELS = 128 };
    const int free_channels = bz_suits_groups_kernel(node, gpu) ? 16 : 32;
    const int groups = node->params.groups, piece = bz_piece_elements(node->in[0].value->dtype);
    const int64_t inputs = node->in[1].shape.dims[3], outputs = node->shape.dims[3] / groups;
    int best = 0;
    for (int count = 1; count <= groups && count * bz_max(inputs, outputs) <= MOST_CHANNELS;
         count++) {
        const bool is_usable =
            groups % count == 0 && (count * inputs % piece == 0 || count == groups);
        if (is_usable && (!best || count * bz_max(inputs, outputs) <= free_channels)) best = count;
    }
    return best;
}

void bz_merge_narrow_groups(bz_graph *graph, bz_node *node, const bz_target *gpu) {
    const bz_view w = node->in[1];
    if (node->op != &bz_op_conv || node->params.groups < 2 || bz_is_depthwise(node) ||
        !bz_mma_type(node) || !bz_gpu_multiplies(gpu, node) || !bz_is_constant(w) ||
        bz_elements(w.shape) == 0)
        return;
    const int count = groups_to_merge(node, gpu);
    if (count < 2) return;
    const int64_t *dims = w.shape.dims, taps = dims[1] * dims[2], inputs = dims[3];
    const int64_t outputs = dims[0] / node->params.groups;
    const brazen_dtype dtype = w.value->dtype;
    void *data;
    const bz_view merged =
        bz_new_constant(graph, dtype, BZ_SHAPE(dims[0], dims[1], dims[2], count * inputs), &data);
    if (!data) return;
    for (int64_t run = 0; run < dims[0] * taps; run++) {
        const int64_t at = (run * count + run / taps / outputs % count) * inputs;
        bz_layout_read(dtype, (char *)data + at * (int64_t)brazen_dtype_size(dtype), dtype,
                       w.value->data, &w.layout, run * inputs, inputs);
    }
    bz_set_operand(graph, node, 1, merged);
    node->params.groups /= count;
    node->params.skips_zero_weights = !bz_multiplies_levels(node); // levels are never NaN
}
