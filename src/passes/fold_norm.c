// Moving a LayerNorm or an RMSNorm into the Linears that read it: first its scale and shift, then
// the rest.
#include "passes/rules.h"
#include "passes/tools/affine.h"
#include "passes/tools/cost.h"

#define MAX_CHAIN 4

// Whether the value can go, or shrink to a few rows, once its Linears read past it.
static bool is_mostly_for_linears(const bz_graph *graph, const bz_value *value) {
    int64_t others = 0;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
        if (use.node->op != &bz_op_linear || use.operand != 0)
            others += bz_count_positions(&use.node->in[use.operand].layout);
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].view.value == value)
            others += bz_elements(graph->outputs.items[i].view.shape);
    return 4 * others < value->elements;
}

// The affine Maps between a Norm and a Linear, the last first.
typedef struct {
    bz_origin maps[MAX_CHAIN];
    int count;
    bz_view normalized;
} chain;

static bool match_chain(const bz_node *linear, chain *found) {
    bz_view *x = &found->normalized;
    for (*x = linear->in[0]; !bz_plain_producer(*x, &bz_op_norm); found->count++) {
        bz_origin *map = &found->maps[found->count];
        if (found->count == MAX_CHAIN || !bz_find_origin(*x, map)) return false;
        const int operand = bz_affine_operand(map->node);
        if (operand < 0 || !bz_is_per_channel(map->node, &map->at, x->shape.dims[1]) ||
            !bz_reindex(map->node->in[operand], &map->at, x->shape, x))
            return false;
    }
    return found->count > 0;
}

static void combine_chain(const chain *found, bz_matrix scales, bz_matrix shifts) {
    for (int64_t channel = 0; channel < scales.columns; channel++) {
        double total_scale = 1, total_shift = 0, scale, shift;
        for (int i = 0; i < found->count; i++) {
            bz_channel_affine(found->maps[i].node, &found->maps[i].at, channel, &scale, &shift);
            total_shift += total_scale * shift;
            total_scale *= scale;
        }
        scales.data[channel] = (float)total_scale;
        shifts.data[channel] = (float)total_shift;
    }
}

// Linear(scale * Norm(x) + shift) -> Linear(Norm(x)). After other ops this could cost accuracy:
// only a Norm promises numbers that are near zero and of one size.
bool bz_fold_norm_affine(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    const bz_value *x = linear->in[0].value;
    chain found = {0};
    if (options->keeps_weights || !bz_is_plain(linear) || linear->params.normalize_input ||
        !match_chain(linear, &found) || !is_mostly_for_linears(graph, x) ||
        bz_widened_type(graph, x, options))
        return false;
    const bz_matrix weights = bz_load_matrix(graph, linear->in[1]);
    const bz_matrix bias = bz_load_matrix(graph, linear->in[2]);
    const bz_matrix scales = bz_new_matrix(graph, BZ_SHAPE(weights.columns));
    const bz_matrix shifts = bz_new_matrix(graph, BZ_SHAPE(weights.columns));
    if (!weights.data || !bias.data || !scales.data || !shifts.data) return false;
    combine_chain(&found, scales, shifts);
    bz_add_row_products(weights.view, shifts.data, bias.data);
    bz_scale_columns(&weights, scales.data);
    if (!bz_survives_rounding(&weights, options->precision) ||
        !bz_survives_rounding(&bias, BRAZEN_F32))
        return false;
    bz_replace_result(graph, linear,
                      bz_emit_like(graph, linear, found.normalized, weights.view, bias.view));
    return true;
}

// Beside the fastest tensor cores, a warp that multiplies has no time to spare for statistics.
static bool is_cheaper_apart(const bz_node *linear, const bz_pass_options *options) {
    const bz_target *target = bz_target_of(options);
    const double share_of_statistics = 0.16; // of the product's time
    return target->has_fast_tf32 && !target->has_warpgroups &&
           share_of_statistics * bz_node_cost(options, linear) >
               0.55 * bz_step_cost(options, bz_elements(linear->in[0].shape));
}

// Linear(Norm(x)) -> one node. Tensor cores then read x itself, so it must be of their type.
bool bz_normalize_in_linear(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    bz_view x = linear->in[0];
    const bz_node *norm = bz_plain_producer(x, &bz_op_norm);
    bz_layout rows;
    if (!bz_target_of(options)->normalizes_in_products || !norm || linear->params.normalize_input ||
        is_cheaper_apart(linear, options) || !bz_is_narrow_float(x.value->dtype) ||
        norm->in[0].value->dtype != x.value->dtype || norm->shape.dims[1] != x.shape.dims[1] ||
        !bz_whole_rows(&x.layout, x.shape.dims[1], &rows) ||
        !is_mostly_for_linears(graph, x.value) || !bz_reindex(norm->in[0], &x.layout, x.shape, &x))
        return false;
    linear->params.normalize_input = true;
    linear->params.keeps_mean = !norm->params.centred;
    linear->params.epsilon = norm->params.epsilon;
    bz_set_operand(graph, linear, 0, x);
    bz_cover_modules(graph, linear, norm);
    return true;
}
