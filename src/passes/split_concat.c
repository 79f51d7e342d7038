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

static bool splitting_pays(const bz_node *node, const bz_node *concat,
                           const bz_pass_options *options) {
    const int64_t channels = bz_channels(node->shape), outputs = bz_elements(node->shape);
    const int64_t width = concat->shape.dims[1], pixels = bz_elements(node->in[0].shape) / width;
    const int64_t taps = bz_elements(node->in[1].shape) / channels / width;
    double after = bz_traffic_cost(options, outputs * (concat->main_count - 1));
    for (int i = 0; i < concat->main_count; i++) {
        const int64_t part = concat->in[i].shape.dims[1];
        if (!bz_is_constant(concat->in[i]))
            after +=
                bz_product_cost(options, pixels * part, outputs / channels, taps * part, channels);
    }
    return bz_is_cheaper(after, bz_node_cost(options, node) +
                                    bz_step_cost(options, 2 * bz_elements(concat->shape)));
}

// A Linear or Conv over joined channels is a sum over the parts, and a constant part's share is a
// constant. Parts that are all computed stay joined: one deep product beats several shallow ones.
bool bz_split_over_concat(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    if (!bz_has_weights(node) || node->params.groups > 1) return false;
    const bz_view x = node->in[0];
    const bz_node *concat = bz_plain_producer(x, &bz_op_concat);
    bz_layout rows;
    if (!concat || x.value->uses != 1 || !find_pixels(x, concat, &rows)) return false;
    int computed = 0;
    for (int i = 0; i < concat->main_count; i++) computed += !bz_is_constant(concat->in[i]);
    if (computed != 1 || !splitting_pays(node, concat, options)) return false;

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
            product = bz_emit_like(graph, node, part, weights, node->in[2]);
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
