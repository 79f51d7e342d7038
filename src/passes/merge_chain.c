// A Linear after a Linear or a Conv, directly or over a sum of them, moves into their weights.
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/weights.h"

#include <math.h>

#define MAX_SUM_DEPTH 4

// The rows of a Linear's input are `rows` of the result of `inner`, once each of that result's
// own rows is cut into `pieces` (several after a transposed convolution).
typedef struct {
    const bz_node *inner;
    bz_layout rows;
    int64_t pieces;
} feed;

static bool find_feed(const bz_graph *graph, bz_view x, const bz_pass_options *options,
                      feed *found) {
    const bz_node *inner = found->inner = x.value->producer;
    const int64_t k_size = x.shape.dims[1];
    if (!inner || !bz_has_weights(inner) || !bz_is_plain(inner) || inner->params.groups > 1 ||
        bz_channels(inner->shape) % k_size || bz_widened_type(graph, x.value, options))
        return false;
    found->pieces = bz_channels(inner->shape) / k_size;
    return bz_whole_rows(&x.layout, k_size, &found->rows);
}

static double merged_cost(const feed *found, int64_t channels, const bz_pass_options *options) {
    return bz_cost_with_channels(options, found->inner, found->pieces * channels);
}

// The inner node is saved only if every one of its readers merges with it.
static bool merging_all_pays(const bz_graph *graph, const bz_node *inner,
                             const bz_pass_options *options) {
    const bz_value *value = inner->out[0].value;
    double before = bz_node_cost(options, inner), after = 0;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        feed found;
        if (use.node->op != &bz_op_linear || !find_feed(graph, use.node->in[0], options, &found))
            return false;
        before += bz_node_cost(options, use.node);
        after += merged_cost(&found, bz_channels(use.node->shape), options);
    }
    return !bz_is_output(graph, value) && bz_is_cheaper(after, before);
}

bool bz_merge_into_producer(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    feed found;
    if (!find_feed(graph, linear->in[0], options, &found) ||
        !merging_all_pays(graph, found.inner, options))
        return false;
    const bz_node *inner = found.inner;
    const int64_t channels = bz_channels(linear->shape), middle = linear->in[0].shape.dims[1];
    brazen_shape shape = inner->in[1].shape;
    const int64_t k_size = bz_elements_between(shape, 1, shape.rank);
    shape.dims[0] = found.pieces * channels;

    const bz_matrix outer = bz_load_matrix(graph, linear->in[1]);
    const bz_matrix first = bz_load_matrix(graph, inner->in[1]);
    const bz_matrix first_bias = bz_load_matrix(graph, inner->in[2]);
    const bz_matrix weights = bz_new_matrix(graph, shape);
    const bz_matrix bias = bz_new_matrix(graph, BZ_SHAPE(shape.dims[0]));
    for (int64_t piece = 0; bias.data && piece < found.pieces; piece++) {
        bz_multiply_add(channels, middle, k_size, outer.data, first.data + piece * middle * k_size,
                        weights.data + piece * channels * k_size);
        bz_read_floats(linear->in[2], bias.data + piece * channels);
        bz_add_row_products(outer.view, first_bias.data + piece * middle,
                            bias.data + piece * channels);
    }
    if (!bz_survives_rounding(&weights, options->precision)) return false;
    const bz_view merged = bz_emit_like(graph, inner, inner->in[0], weights.view, bias.view);
    bz_replace_result(graph, linear, bz_take_rows(graph, merged, &found.rows, linear->shape));
    return true;
}

// For an x that only this use keeps alive, and that is the sum of two views: those views.
static bool split_sum(const bz_graph *graph, bz_view x, const bz_pass_options *options,
                      bz_view *branches) {
    bz_origin origin;
    if (x.value->uses != 1 || !bz_is_float(x.value->dtype) || !bz_find_origin(x, &origin) ||
        origin.node->op != &bz_op_map)
        return false;
    const bz_expr *expr = &origin.node->epilogue;
    const bz_term *sum = &expr->terms[expr->outputs[0]];
    for (int side = 0; side < 2; side++) {
        const bz_term *term = &expr->terms[sum->arguments[side]];
        if (sum->function != BZ_ADD || term->function != BZ_OPERAND || !term->is_float ||
            !bz_reindex(origin.node->in[term->integer], &origin.at, x.shape, &branches[side]))
            return false;
    }
    return !bz_widened_type(graph, x.value, options);
}

static double cost_on_branch(const bz_graph *graph, const bz_node *linear, bz_view x, int depth,
                             const bz_pass_options *options);

// The cost of giving each branch its own Linear. One of them then adds the other's result, in
// place of its input.
static double cost_on_sum(const bz_graph *graph, const bz_node *linear, bz_view x, int depth,
                          const bz_pass_options *options) {
    bz_view branches[2];
    if (depth == 0 || !split_sum(graph, x, options, branches)) return INFINITY;
    const int64_t addend =
        bz_min(bz_count_positions(&branches[0].layout), bz_count_positions(&branches[1].layout));
    return cost_on_branch(graph, linear, branches[0], depth - 1, options) +
           cost_on_branch(graph, linear, branches[1], depth - 1, options) +
           bz_traffic_cost(options, bz_elements(linear->shape) - addend);
}

// The least that applying the Linear to x adds to the graph's cost. It may be negative.
static double cost_on_branch(const bz_graph *graph, const bz_node *linear, bz_view x, int depth,
                             const bz_pass_options *options) {
    if (bz_is_constant(x)) return 0;
    double cost =
        fmin(bz_node_cost(options, linear), cost_on_sum(graph, linear, x, depth, options));
    feed found;
    if (x.value->uses == 1 && find_feed(graph, x, options, &found))
        cost = fmin(cost, merged_cost(&found, bz_channels(linear->shape), options) -
                              bz_node_cost(options, found.inner));
    return cost;
}

static bool has_product(bz_view branch) {
    const bz_node *producer = branch.value->producer;
    return producer && (bz_has_weights(producer) || producer->op == &bz_op_map);
}

// Linear(a + b) -> Linear(a) + Linear(b), where those then merge with what makes a and b.
bool bz_distribute_over_sum(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    bz_view branches[2];
    if (!split_sum(graph, linear->in[0], options, branches) ||
        (!has_product(branches[0]) && !has_product(branches[1])) ||
        !bz_is_cheaper(cost_on_sum(graph, linear, linear->in[0], MAX_SUM_DEPTH, options),
                       bz_node_cost(options, linear) - bz_step_cost(options, 0) / 2))
        return false;
    // The bias goes with a computed branch, where it is free.
    const int biased = bz_is_constant(branches[0]);
    const bz_view a = bz_emit_linear(graph, branches[biased], linear->in[1], linear->in[2]);
    const bz_view b = bz_emit_linear(graph, branches[!biased], linear->in[1], (bz_view){0});
    bz_replace_result(graph, linear, bz_binary(graph, BZ_ADD, a, b));
    return true;
}
