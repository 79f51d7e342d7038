#include "passes/rules.h"
#include "passes/tools/affine.h"

#include <math.h>

static bz_matrix scale_rows(bz_graph *graph, bz_view weights, const float *scales) {
    const bz_matrix scaled = bz_load_matrix(graph, weights);
    bz_scale_outputs(&scaled, scales);
    return scaled;
}

// scale * Linear(x) + shift -> Linear(x), and likewise for Conv: biases, BatchNorm, LayerScale.
bool bz_fold_scale(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    const int operand = bz_affine_operand(map);
    if (operand < 0) return false;
    const bz_view x = map->in[operand];
    const bz_node *product = x.value->producer;
    bz_layout to_map;
    if (!product || !bz_has_weights(product) || !bz_is_plain(product) || x.value->uses != 1 ||
        bz_elements(x.shape) != x.value->elements || !bz_layout_invert(&x.layout, &to_map) ||
        !bz_is_per_channel(map, &to_map, bz_channels(product->shape)))
        return false;

    const bz_matrix bias = bz_load_matrix(graph, product->in[2]);
    const bz_matrix scales = bz_new_matrix(graph, product->in[2].shape);
    if (!bias.data || !scales.data) return false;
    bool changes_weights = false;
    for (int64_t channel = 0; channel < bias.columns; channel++) {
        double scale, shift;
        bz_channel_affine(map, &to_map, channel, &scale, &shift);
        bias.data[channel] = (float)(bias.data[channel] * scale + shift);
        scales.data[channel] = (float)scale;
        changes_weights |= scale != 1;
        if (!isfinite(bias.data[channel])) return false;
    }
    bz_view weights = product->in[1];
    if (changes_weights) {
        if (options->keeps_weights && product->op == &bz_op_linear) return false;
        const bz_matrix scaled = scale_rows(graph, weights, scales.data);
        if (!bz_survives_rounding(&scaled, options->precision)) return false;
        weights = scaled.view;
    }
    const bz_view result = bz_emit_like(graph, product, product->in[0], weights, bias.view);
    bz_replace_result(graph, map, bz_restride(graph, result, map->shape, &x.layout));
    return true;
}
