// The list of tactics, and the lists of candidates that they fill.
#include "compile/cuda/excite/excite.h"
#include "compile/cuda/hopper/hopper.h"
#include "compile/cuda/portable/portable.h"

#include <stdlib.h>

// In the order in which they are asked, so that one may hold back behind a better.
static const bz_tactic *const tactics[] = {
    &bz_hopper_linear,      &bz_hopper_conv,     &bz_hopper_attention,
    &bz_portable_linear,    &bz_portable_matmul, &bz_portable_conv,
    &bz_portable_attention, &bz_depthwise_conv,  &bz_excite_tactic,
    &bz_thin_linear,        &bz_thin_matmul,     &bz_thin_conv,
    &bz_general_linear,     &bz_general_matmul,  &bz_general_conv,
    &bz_general_attention,  &bz_general_map,     &bz_general_concat,
    &bz_general_pad,        &bz_general_pool,    &bz_general_resize,
    &bz_general_gather,     &bz_general_norm,    &bz_general_softmax,
    &bz_general_reduce,     &bz_general_scan,    &bz_general_top,
    &bz_general_scatter,    &bz_general_custom,  NULL,
};

FILE *bz_begin_candidate(bz_candidates *candidates) {
    FILE *source = open_memstream(&candidates->text, &candidates->text_size);
    if (source) fputs(bz_cuda_source("common.cuh"), source);
    else candidates->out_of_memory = true;
    return source;
}

void bz_offer_candidate(bz_candidates *candidates, FILE *source, const bz_candidate *candidate) {
    const bool written = !ferror(source);
    const bool whole = fclose(source) == 0 && written && candidates->text;
    bz_candidate *slot = whole ? BZ_PUSH(&candidates->arena, &candidates->list) : NULL;
    if (slot) {
        *slot = *candidate;
        slot->source = candidates->text;
        for (int axis = 0; axis < 3; axis++) slot->grid[axis] += !slot->grid[axis];
    } else {
        free(candidates->text);
        candidates->out_of_memory = true;
    }
    candidates->text = NULL;
}

void bz_free_candidates(bz_candidates *candidates) {
    for (int i = 0; i < candidates->list.count; i++) free(candidates->list.items[i].source);
    bz_arena_free(&candidates->arena);
    *candidates = (bz_candidates){0};
}

static void ask_tactics(const bz_node *node, const bz_target *gpu, bool fallbacks,
                        bz_candidates *candidates) {
    for (const bz_tactic *const *tactic = tactics; *tactic; tactic++)
        if ((*tactic)->op == node->op && (*tactic)->is_fallback == fallbacks)
            (*tactic)->offer(node, gpu, candidates);
}

brazen_status bz_cuda_list_candidates(const bz_node *node, const bz_target *gpu,
                                      bool with_fallbacks, bz_candidates *candidates,
                                      brazen_error *err) {
    ask_tactics(node, gpu, false, candidates);
    if (with_fallbacks || candidates->list.count == 0) ask_tactics(node, gpu, true, candidates);
    if (candidates->out_of_memory) return bz_out_of_memory(err);
    if (candidates->list.count > 0) return BRAZEN_OK;
    if (node->op == &bz_op_custom)
        return bz_fail(
            err, BRAZEN_UNSUPPORTED,
            "the custom op '%s' has no CUDA source, so the model runs only with `device=cpu`",
            ((const bz_custom_node *)node->in[0].value->data)->name);
    return bz_fail(err, BRAZEN_UNSUPPORTED, "no GPU kernel can run a %s of shape %s",
                   node->op->name, bz_shape_text(node->shape).text);
}
