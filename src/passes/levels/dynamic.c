// Where 8 bits would gain a GPU less than it costs to store dynamically quantised levels, the
// product multiplies the floats that they stand for. Its kernel can round those on their way in.
#include "passes/levels/codings.h"
#include "passes/levels/grid.h"
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/range_rounding.h"
#include "passes/tools/site.h"
#include "passes/tools/weights.h"

#include <math.h>

static bool is_scalar(bz_view view, const bz_node *quantizer, int operand) {
    const bool has_it = operand < quantizer->in_count;
    return has_it ? view.value == quantizer->in[operand].value : !view.value;
}

// The DynamicQuantizeLinear whose levels these are, if its zero point is taken off them; or NULL.
static const bz_node *find_quantizer(const bz_dequantizer *input, bz_layout *to_quantizer) {
    bz_origin origin;
    if (!bz_find_origin(input->levels, &origin) || !origin.node->params.fits_range ||
        input->coding.zero_point || input->coding.scale != 1 ||
        !is_scalar(input->zero_point, origin.node, 2) ||
        (input->scale.value && !is_scalar(input->scale, origin.node, 1)))
        return NULL;
    *to_quantizer = origin.at;
    return origin.node;
}

// The Map that multiplies the product's sums by the scale times constants, which are `factors`.
static const bz_node *find_scaling(bz_graph *graph, const bz_node *product, const bz_value *scale,
                                   bz_view *sums, bz_view *factors) {
    const bz_node *map = bz_first_use(graph, product->out[0].value).node;
    double bias;
    if (!map || product->out[0].value->uses != 1 || !bz_is_one_step(map) || map->in_count != 2 ||
        bz_stored_term(map)->function != BZ_MUL || !bz_is_uniform(product->in[2], &bias) || bias)
        return NULL;
    const int own = map->in[1].value->producer == product;
    const bz_site both = bz_site_of(map->in[!own]);
    *sums = map->in[own];
    *factors = bz_float_constant(graph, 1);
    if (both.view.value == scale) return map;
    for (int side = 0; side < 2 && bz_function_of(&both) == BZ_MUL; side++) {
        const bz_site other = bz_argument(&both, !side);
        double number;
        if (bz_argument(&both, side).view.value != scale) continue;
        if (bz_is_literal(&other, &number)) *factors = bz_float_constant(graph, number);
        else if (bz_is_constant(other.view)) *factors = bz_reshape(graph, other.view, map->shape);
        else return NULL;
        return map;
    }
    return NULL;
}

// Levels take two small steps and a pass, and more where a zero point is in the padding or in the
// weights. They halve the time of the multiplications. Floats that the policy keeps in FP32 are
// twice as large, take a step to be rounded, and multiply far more slowly.
static bool levels_pay(bz_graph *graph, const bz_node *product, const bz_node *quantizer,
                       const bz_pass_options *options) {
    const int64_t elements = product->in[0].value->elements;
    const bool is_wide = bz_widened_type(graph, quantizer->in[0].value, options) == BRAZEN_F32;
    const int passes = quantizer->in_count == 3 && bz_pads_with_constant(product) ? 3 : 1;
    const double rounding = bz_target_of(options)->has_warpgroups && !is_wide
                                ? 0
                                : bz_step_cost(options, (is_wide ? 5 : 2) * elements);
    const double storing =
        bz_step_cost(options, 0) + passes * bz_step_cost(options, elements * (3 + 2 * is_wide) / 2);
    const double least = bz_step_cost(options, elements + bz_elements(product->shape));
    const double in_floats = bz_node_cost(options, product);
    const double for_fp32 = is_wide ? 2 * (in_floats - bz_step_cost(options, 0)) : 0;
    const double gain =
        rounding + 1.15 * in_floats + for_fp32 - storing - fmax(in_floats / 2, least);
    bz_level_weights weights;
    bz_view offsets;
    return product->params.groups <= 1 && gain > 0 &&
           bz_find_weight_grid(graph, product->in[1], BRAZEN_U8, &weights, &offsets) &&
           (!offsets.value || (is_wide && gain > bz_step_cost(options, elements)));
}

// At once, or another rule might take the factors and leave sums that FP16 cannot hold.
static void scale_weights(bz_graph *graph, const bz_node *scaling, bz_view sums, bz_view factors,
                          const bz_pass_options *options) {
    const bz_view scaled = bz_binary(graph, BZ_MUL, sums, factors);
    bz_replace_result(graph, scaling, scaled);
    if (graph->status == BRAZEN_OK && scaled.value->producer)
        bz_fold_scale(graph, scaled.value->producer, options);
}

bool bz_multiply_rounded_floats(bz_graph *graph, bz_node *product, const bz_pass_options *options) {
    bz_origin origin;
    bz_dequantizer input;
    bz_layout at;
    if (!bz_is_gpu(bz_target_of(options)) || !bz_is_narrow_float(options->precision) ||
        !bz_has_weights(product) || !bz_is_plain(product) || !bz_is_constant(product->in[1]) ||
        !bz_find_origin(product->in[0], &origin) || !bz_is_dequantizer(origin.node, &input))
        return false;
    const bz_node *quantizer = find_quantizer(&input, &at), *scaling = NULL;
    bz_view sums, factors;
    if (!quantizer || !bz_layout_compose(&at, &origin.at, &at) ||
        (!input.scale.value &&
         !(scaling = find_scaling(graph, product, quantizer->in[1].value, &sums, &factors))) ||
        levels_pay(graph, product, quantizer, options))
        return false;

    const bz_view rounded =
        bz_round_to_own_range(graph, quantizer->in[0], quantizer->in_count == 3);
    bz_inherit_modules(graph, rounded, quantizer);
    const bz_view x = bz_restride(graph, rounded, product->in[0].shape, &at);
    const bz_view y = bz_emit_like(graph, product, x, product->in[1], product->in[2]);
    if (scaling)
        scale_weights(graph, scaling, bz_restride(graph, y, scaling->shape, &sums.layout), factors,
                      options);
    else bz_replace_result(graph, product, y);
    return true;
}
