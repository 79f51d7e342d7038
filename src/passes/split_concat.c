#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/weights.h"

// The way from the indices of the product's input to those of a Concat along its channels, as
// layouts of whole rows and so for any number of channels. Channels may lie in planes there.
static bool find_pixels(bz_view x, const bz_node *concat, bz_layout *rows) {
    const int64_t *dims = concat->shape.dims;
    const bz_layout to_rows =
        bz_layout_strided(3, dims, (int64_t[]){dims[2] * dims[1], 1, dims[1]}, 0);
    bz_layout layout;
    return dims[1] == bz_channels(x.shape) && bz_layout_compose(&to_rows, &x.layout, &layout) &&
           bz_whole_rows(&layout, dims[1], rows);
}

// The Resize that enlarges a part for this Concat alone. A Linear can run before it.
static const bz_node *find_upsampling(const bz_node *node, bz_view part) {
    const bz_node *resize = bz_plain_producer(part, &bz_op_resize);
    return resize && node->op == &bz_op_linear && part.value->uses == 1 &&
                   bz_channels(resize->shape) == part.shape.dims[1] &&
                   2 * bz_elements(resize->in[0].shape) <= bz_elements(resize->shape)
               ? resize
               : NULL;
}

// What the product of one part adds to the graph's cost.
static double cost_of_part(const bz_node *node, bz_view part, const bz_pass_options *options) {
    if (bz_is_constant(part)) return 0;
    const int64_t channels = bz_channels(node->shape), outputs = bz_elements(node->shape);
    const int64_t width = part.shape.dims[1];
    const int64_t taps = bz_elements(node->in[1].shape) / channels / bz_channels(node->in[0].shape);
    const bz_node *resize = find_upsampling(node, part);
    const bz_node *before = bz_plain_producer(part, &bz_op_linear);
    if (before && node->op == &bz_op_linear && part.value->uses == 1 &&
        bz_channels(before->shape) == width && before->in[0].shape.dims[1] <= width) // they merge
        return bz_cost_with_channels(options, before, channels) - bz_node_cost(options, before);
    if (!resize)
        return bz_product_cost(options, bz_elements(part.shape), outputs / channels, taps * width,
                               channels);
    const int64_t pixels = bz_elements(resize->in[0].shape) / width;
    const int64_t sources = resize->in[1].shape.dims[1] * resize->in[3].shape.dims[1];
    return bz_product_cost(options, pixels * width, pixels, width, channels) +
           bz_resize_cost(options, pixels * channels, outputs, sources) -
           bz_node_cost(options, resize);
}

static bool splitting_pays(const bz_node *node, const bz_node *concat,
                           const bz_pass_options *options) {
    double after = bz_traffic_cost(options, bz_elements(node->shape) * (concat->main_count - 1));
    int full_sized = 0;
    bool has_constant = false;
    for (int i = 0; i < concat->main_count; i++) {
        after += cost_of_part(node, concat->in[i], options);
        has_constant |= bz_is_constant(concat->in[i]);
        full_sized += !bz_is_constant(concat->in[i]) && !find_upsampling(node, concat->in[i]);
    }
    // Parts that are all computed are joined without a copy.
    const double copy = has_constant ? bz_step_cost(options, 2 * bz_elements(concat->shape)) : 0;
    return full_sized <= 1 && bz_is_cheaper(after, bz_node_cost(options, node) + copy);
}

// A Linear or Conv over joined channels is a sum over the parts, and a constant part's share is a
// constant. An upsampled part's is made at its own resolution. Other parts stay joined: one deep
// product beats several shallow ones.
bool bz_split_over_concat(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    if (!bz_has_weights(node) || node->params.groups > 1) return false;
    const bz_view x = node->in[0];
    const bz_node *concat = bz_plain_producer(x, &bz_op_concat);
    bz_layout rows;
    if (!concat || x.value->uses != 1 || !find_pixels(x, concat, &rows)) return false;
    if (!splitting_pays(node, concat, options)) return false;

    const int last = x.shape.rank - 1;
    const bz_view zeros = bz_new_matrix(graph, node->in[2].shape).view;
    bz_view product = {0}, table = {0};
    int64_t first = 0;
    for (int i = 0; i < concat->main_count; i++) {
        brazen_shape shape = x.shape;
        shape.dims[last] = concat->in[i].shape.dims[1];
        const bz_view part =
            bz_take_rows(graph, bz_transpose(graph, concat->in[i], (int[]){0, 2, 1}), &rows, shape);
        const bz_view weights = bz_slice(graph, node->in[1], last, first, shape.dims[last], 1);
        first += shape.dims[last];
        if (!bz_is_constant(part)) {
            const bz_view own =
                bz_emit_like(graph, node, part, weights, product.value ? zeros : node->in[2]);
            product = product.value ? bz_binary(graph, BZ_ADD, own, product) : own;
            continue;
        }
        const bz_view share = node->op == &bz_op_linear
                                  ? bz_emit_linear(graph, part, weights, zeros)
                                  : bz_emit_like(graph, node, part, weights, zeros);
        table = table.value ? bz_binary(graph, BZ_ADD, table, share) : share;
    }
    bz_replace_result(graph, node,
                      table.value ? bz_binary(graph, BZ_ADD, product, table) : product);
    return true;
}
