// The list of tactics.
#include "compile/cuda/group_norm/group_norm.h"
#include "compile/cuda/group_norm/sums.h"
#include "compile/cuda/hopper/hopper.h"
#include "compile/cuda/hopper/split_heads.h"
#include "compile/cuda/portable/portable.h"
#include "compile/cuda/portable/rounded_attention.h"
#include "compile/cuda/reduce/reduce.h"
#include "compile/cuda/select/select.h"

// In the order in which they are asked, so that one may hold back behind a better.
static const bz_tactic *const tactics[] = {
    &bz_hopper_linear,
    &bz_hopper_conv,
    &bz_hopper_attention,
    &bz_portable_linear,
    &bz_portable_matmul,
    &bz_portable_slim,
    &bz_portable_conv,
    &bz_portable_groups,
    &bz_portable_depthwise,
    &bz_portable_attention,
    &bz_portable_rounded_attention,
    &bz_split_attention,
    &bz_depthwise_conv,
    &bz_moments_tactic,
    &bz_moments_of_sums_tactic,
    &bz_split_heads_tactic,
    &bz_group_norm_tactic,
    &bz_top_tactic,
    &bz_top_of_chunks_tactic,
    &bz_compact_tactic,
    &bz_counts_of_chunks_tactic,
    &bz_nms_tactic,
    &bz_thin_linear,
    &bz_thin_matmul,
    &bz_thin_conv,
    &bz_general_linear,
    &bz_general_matmul,
    &bz_general_conv,
    &bz_general_attention,
    &bz_general_map,
    &bz_general_concat,
    &bz_general_pad,
    &bz_general_pool,
    &bz_general_resize,
    &bz_general_sample,
    &bz_general_gather,
    &bz_general_norm,
    &bz_general_softmax,
    &bz_general_scale_rows,
    &bz_general_reduce,
    &bz_general_scan,
    &bz_chunk_totals_tactic,
    &bz_general_scatter,
    &bz_general_roi_align,
    &bz_general_custom,
    NULL,
};

// Whether its kernels pass what they read through a Rounding (kernels/rounding.cuh).
static bool can_round_input(const bz_tactic *tactic) {
    static const bz_tactic *const able[] = {
        &bz_hopper_linear,  &bz_hopper_conv,        &bz_thin_linear, &bz_thin_conv,
        &bz_depthwise_conv, &bz_portable_depthwise, &bz_general_pad};
    for (int i = 0; i < BZ_COUNT(able); i++)
        if (able[i] == tactic) return true;
    return false;
}

static bool knows_step(const bz_tactic *tactic, const bz_kernel_step *step) {
    const bz_node *node = &step->node;
    const bool has_short_rows = node->op->factors == 1 && node->params.count;
    const bool has_sums = step->leaves_sums || step->leaves_row_sums || step->reads_row_sums;
    return (tactic->reads_volumes || !node->params.depth.planes) &&
           (tactic->reads_short_rows || !has_short_rows) &&
           (can_round_input(tactic) || !node->params.ranges.rounding) &&
           (tactic->knows_sums || !has_sums);
}

static void ask_tactics(const bz_target *gpu, bool fallbacks, bz_candidates *candidates) {
    const bz_node *node = &candidates->step->node;
    for (const bz_tactic *const *tactic = tactics; *tactic; tactic++) {
        if ((*tactic)->op != node->op || (*tactic)->is_fallback != fallbacks) continue;
        if (!knows_step(*tactic, candidates->step)) continue;
        candidates->has_rival = candidates->list.count > 0;
        (*tactic)->offer(node, gpu, candidates);
    }
}

brazen_status bz_cuda_list_candidates(const bz_kernel_step *step, const bz_target *gpu,
                                      bz_candidates *out, brazen_error *err) {
    const bz_node *node = &step->node;
    *out = (bz_candidates){step};
    ask_tactics(gpu, false, out);
    if (out->list.count == 0) ask_tactics(gpu, true, out);
    if (out->out_of_memory) return bz_out_of_memory(err);
    if (out->list.count > 0) return BRAZEN_OK;
    if (node->op == &bz_op_custom)
        return bz_fail(
            err, BRAZEN_UNSUPPORTED,
            "the custom op '%s' has no CUDA source, so the model runs only with `device=cpu`",
            ((const bz_custom_node *)node->in[0].value->data)->name);
    return bz_fail(err, BRAZEN_UNSUPPORTED, "no GPU kernel can run a %s of shape %s",
                   node->op->name, bz_shape_text(node->shape).text);
}
