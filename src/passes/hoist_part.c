// Products that share their weights, as the steps of a recurrence do, may all read one value as the
// same part of a Concat: RAFT's context. That part's share of them is then computed once.
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/weights.h"

enum { MOST_PARTS = 8, MOST_PRODUCTS = 64 };

typedef struct {
    bz_node *node;
    bz_view parts[MOST_PARTS]; // [rows, channels, 1]
    int count;
} joined_product;

// Looks through Concats along the channels. False when there are too many parts.
static bool add_parts(bz_view x, joined_product *product) {
    const bz_node *concat = bz_dense_producer(x, &bz_op_concat);
    if (concat && bz_same_shape(concat->shape, x.shape)) {
        bool fits = true;
        for (int i = 0; i < concat->main_count && fits; i++)
            fits = add_parts(concat->in[i], product);
        return fits;
    }
    if (product->count == MOST_PARTS) return false;
    product->parts[product->count++] = x;
    return true;
}

static bool find_parts(bz_node *node, joined_product *product) {
    bz_view x = node->in[0];
    const int64_t channels = bz_channels(x.shape);
    x.shape = BZ_SHAPE(bz_elements(x.shape) / channels, channels, 1);
    *product = (joined_product){node};
    return bz_is_plain(node) && add_parts(x, product) && product->count > 1;
}

static int64_t start_of(const joined_product *product, int part) {
    int64_t start = 0;
    for (int i = 0; i < part; i++) start += product->parts[i].shape.dims[1];
    return start;
}

// Lists `first`, and the later products that have its weights and that part.
static int list_repeats(const bz_graph *graph, const joined_product *first, int part,
                        bz_node **all) {
    const bz_node *model = first->node;
    int count = 0;
    for (bz_use use = bz_first_use(graph, model->in[1].value); use.node && count < MOST_PRODUCTS;
         bz_next_use(&use)) {
        const bz_node *node = use.node;
        joined_product own;
        if (use.operand == 1 && (count > 0 || node == model) && node->op == model->op &&
            bz_same_params(&node->params, &model->params) &&
            bz_same_operand(node->in[1], model->in[1]) &&
            bz_same_operand(node->in[2], model->in[2]) &&
            bz_same_shape(node->in[0].shape, model->in[0].shape) && find_parts(use.node, &own) &&
            part < own.count && start_of(&own, part) == start_of(first, part) &&
            bz_same_operand(own.parts[part], first->parts[part]))
            all[count++] = use.node;
    }
    return count;
}

static double cost_of_channels(const bz_node *node, int64_t channels,
                               const bz_pass_options *options) {
    const int64_t all = bz_channels(node->in[0].shape), outputs = bz_channels(node->shape);
    return bz_product_cost(options, bz_elements(node->in[0].shape) / all * channels,
                           bz_elements(node->shape) / outputs,
                           bz_elements(node->in[1].shape) / outputs / all * channels, outputs);
}

static bool hoisting_pays(const bz_node *node, int64_t channels, int repeats,
                          const bz_pass_options *options) {
    const double each = cost_of_channels(node, bz_channels(node->in[0].shape) - channels, options) +
                        bz_traffic_cost(options, bz_elements(node->shape));
    // Every Concat would also copy the part.
    const double copy = bz_step_cost(options, 2 * bz_elements(node->in[0].shape) /
                                                  bz_channels(node->in[0].shape) * channels);
    return repeats > 1 && bz_is_cheaper(repeats * each + cost_of_channels(node, channels, options),
                                        repeats * (bz_node_cost(options, node) + copy));
}

static bz_view as_input(bz_graph *graph, const bz_node *node, bz_view x) {
    brazen_shape shape = node->in[0].shape;
    shape.dims[shape.rank - 1] = x.shape.dims[1];
    return bz_reshape(graph, x, shape);
}

static void hoist(bz_graph *graph, const joined_product *first, int part, bz_node **all,
                  int count) {
    const bz_node *model = first->node;
    const bz_view w = model->in[1];
    const int last = w.shape.rank - 1;
    const int64_t start = start_of(first, part), end = start_of(first, part + 1);
    const bz_view shared =
        bz_emit_like(graph, model, as_input(graph, model, first->parts[part]),
                     bz_slice(graph, w, last, start, end - start, 1), model->in[2]);
    const bz_view sides[] = {bz_slice(graph, w, last, 0, start, 1),
                             bz_slice(graph, w, last, end, bz_channels(w.shape) - end, 1)};
    const bz_view rest = bz_concat(graph, sides, 2, last);
    const bz_view zeros = bz_new_matrix(graph, model->in[2].shape).view;
    joined_product own;
    for (int i = 0; i < count && graph->status == BRAZEN_OK && find_parts(all[i], &own); i++) {
        graph->cursor = own.node;
        own.count--;
        for (int later = part; later < own.count; later++) own.parts[later] = own.parts[later + 1];
        const bz_view x = as_input(graph, own.node, bz_concat(graph, own.parts, own.count, 1));
        const bz_view y = bz_emit_like(graph, own.node, x, rest, zeros);
        bz_replace_result(graph, own.node, bz_binary(graph, BZ_ADD, y, shared));
    }
}

bool bz_hoist_repeated_part(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    joined_product first;
    bz_node *all[MOST_PRODUCTS] = {0};
    if (!bz_has_weights(node) || node->params.groups > 1 || node->in[1].value->uses < 2 ||
        !find_parts(node, &first))
        return false;
    for (int part = 0; part < first.count; part++) {
        if (bz_is_constant(first.parts[part])) continue;
        const int count = list_repeats(graph, &first, part, all);
        if (!hoisting_pays(node, first.parts[part].shape.dims[1], count, options)) continue;
        hoist(graph, &first, part, all, count);
        return true;
    }
    return false;
}
