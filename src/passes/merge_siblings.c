#include "passes/rules.h"
#include "passes/tools/weights.h"

#define MAX_SIBLINGS 16

// Whether the reader takes only a part of the value, or if that is also read with
// its columns swapped, as by rotary positions. It then stays a node of its own in any case.
static bool reads_across(const bz_graph *graph, bz_use use) {
    const bz_view x = use.node->in[use.operand];
    if (use.node->op != &bz_op_map && use.node->op != &bz_op_concat) return false;
    if (bz_elements(x.shape) < x.value->elements) return true;
    for (bz_use other = bz_first_use(graph, x.value); other.node; bz_next_use(&other)) {
        const bz_layout *layout = &other.node->in[other.operand].layout;
        for (int digit = 0; other.node->op == &bz_op_map && digit < layout->digits; digit++)
            if (layout->strides[digit] < 0) return true;
    }
    return false;
}

// Readers of a merged node get a slice of its columns, and cannot move into its epilogue.
// A Conv needs its slice stored apart, which a layout can do only for slices of one size.
static bool readers_accept_a_slice(const bz_graph *graph, const bz_node *node, bool are_equal) {
    const bz_value *value = node->out[0].value;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        const bz_op *op = use.node->op;
        if (op != &bz_op_attention && op != &bz_op_matmul && !(op == &bz_op_conv && are_equal) &&
            !(op == &bz_op_map && bz_has_other_host(use.node, node)) && !reads_across(graph, use))
            return false;
    }
    return !bz_is_output(graph, value);
}

static bool same_kind_of_reader(const bz_graph *graph, const bz_node *a, const bz_node *b) {
    const bz_node *x = bz_first_use(graph, a->out[0].value).node;
    const bz_node *y = bz_first_use(graph, b->out[0].value).node;
    return x && y && (x->op == &bz_op_conv) == (y->op == &bz_op_conv);
}

static bool can_join(const bz_graph *graph, const bz_node *first, const bz_node *node) {
    return node->op == first->op && bz_is_plain(node) && node->params.groups <= 1 &&
           bz_same_view(node->in[0], first->in[0]) &&
           bz_same_shape(node->in[0].shape, first->in[0].shape) &&
           bz_same_params(&node->params, &first->params) &&
           same_kind_of_reader(graph, first, node) &&
           readers_accept_a_slice(graph, node, bz_same_shape(node->shape, first->shape));
}

static bz_view stack_operand(bz_graph *graph, bz_node *const *siblings, int count, int operand) {
    brazen_shape shape = siblings[0]->in[operand].shape;
    for (int i = 1; i < count; i++) shape.dims[0] += siblings[i]->in[operand].shape.dims[0];
    const bz_matrix stacked = bz_new_matrix(graph, shape);
    float *next = stacked.data;
    for (int i = 0; next && i < count; i++) {
        bz_read_floats(siblings[i]->in[operand], next);
        next += bz_elements(siblings[i]->in[operand].shape);
    }
    return stacked.view;
}

// Linears, or Convs with one window, that read the same input become one wider node: q, k and v.
bool bz_merge_siblings(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    if (!bz_has_weights(node) || node->in[0].value->uses < 2) return false;
    bz_node *siblings[MAX_SIBLINGS];
    int count = 0;
    bz_use use = bz_first_use(graph, node->in[0].value);
    for (; use.node && count < MAX_SIBLINGS; bz_next_use(&use))
        if (use.operand == 0 && can_join(graph, node, use.node)) siblings[count++] = use.node;
    if (count < 2 || siblings[0] != node) return false;

    const bz_view weights = stack_operand(graph, siblings, count, 1);
    const bz_view bias = stack_operand(graph, siblings, count, 2);
    const bz_view merged = bz_emit_like(graph, node, node->in[0], weights, bias);
    int64_t first = 0;
    for (int i = 0; i < count; i++) {
        const int64_t channels = bz_channels(siblings[i]->shape);
        bz_inherit_modules(graph, merged, siblings[i]);
        bz_replace_result(graph, siblings[i],
                          bz_slice(graph, merged, node->shape.rank - 1, first, channels, 1));
        first += channels;
    }
    return true;
}
