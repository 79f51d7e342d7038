#include "compile/cuda/volumes.h"

#include "compile/cuda/general/general.h"
#include "compile/cuda/hopper/product.h"
#include "passes/tools/views.h"
#include "passes/tools/volume.h"

#include <string.h>

// Tensor maps cannot address the caller's memory. An output has a use that is no node's.
static bool is_in_arena(const bz_value *value) {
    int uses = 0;
    if (!value->producer) return false;
    for (bz_use use = bz_first_use(NULL, value); use.node; bz_next_use(&use)) uses++;
    return uses == value->uses;
}

brazen_status bz_read_volume(const bz_node *conv, const bz_target *gpu, bz_arena *arena,
                             bz_kernel_step *step, brazen_error *err) {
    bz_node node = step->node;
    bz_view volume;
    if (conv->params.skips_zero_weights || !bz_find_volume(conv, &volume, &node.params.depth))
        return BRAZEN_OK;
    const bz_node *pad = bz_skip_depth_padding(&volume, &node.params.depth);
    node.in = BZ_NEW(arena, bz_view, node.in_count);
    if (!node.in) return bz_out_of_memory(err);
    memcpy(node.in, step->node.in, (size_t)node.in_count * sizeof *node.in);
    node.in[0] = volume;
    if (!bz_is_depthwise(conv) &&
        !(pad && is_in_arena(volume.value) && bz_hopper_takes_product(&node, gpu)))
        return BRAZEN_OK;
    step->node = node;
    if (!pad) return BRAZEN_OK;
    step->members[0] = pad;
    step->members[step->member_count++] = conv;
    return BRAZEN_OK;
}
