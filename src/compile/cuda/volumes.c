#include "compile/cuda/volumes.h"

#include "compile/cuda/general/general.h"
#include "compile/cuda/hopper/product.h"
#include "passes/tools/views.h"
#include "passes/tools/volume.h"

// Tensor maps cannot address the caller's memory.
static bool is_in_arena(const bz_graph *graph, const bz_value *value) {
    return value->producer && !bz_is_output(graph, value);
}

brazen_status bz_read_volume(const bz_node *conv, const bz_target *gpu, bz_graph *graph,
                             bz_kernel_step *step, brazen_error *err) {
    bz_node node = step->node;
    bz_view volume;
    if (conv->params.skips_zero_weights || !bz_find_volume(conv, &volume, &node.params.depth))
        return BRAZEN_OK;
    const bz_node *pad = bz_skip_depth_padding(&volume, &node.params.depth);
    if (!bz_own_operands(&node, &graph->arena)) return bz_out_of_memory(err);
    node.in[0] = volume;
    if (!bz_is_depthwise(conv) &&
        !(pad && is_in_arena(graph, volume.value) && bz_hopper_takes_product(&node, gpu)))
        return BRAZEN_OK;
    step->node = node;
    if (!pad) return BRAZEN_OK;
    step->members[0] = pad;
    step->members[step->member_count++] = conv;
    return BRAZEN_OK;
}
