// A pale picture is a small signal on a large constant. Rounding its pixels to 16 bits buries the
// signal, and the norm after a patch embedding then magnifies what is left. So that one product
// takes each pixel as two numbers: the rounded one, and what rounding took from it.
#include "base/image_layout.h"
#include "passes/rules.h"
#include "passes/tools/weights.h"

enum { MOST_STEPS = 6 };

// The nodes that lead from a picture to the product, the last first.
typedef struct {
    bz_node *steps[MOST_STEPS];
    int count;
} preparation;

static bool is_picture_with_digits_to_lose(const bz_graph *graph, const bz_value *value) {
    for (const bz_port *port = graph->inputs.items;
         port < graph->inputs.items + graph->inputs.count; port++)
        if (port->view.value == value)
            return !bz_is_narrow_float(port->dtype) && bz_looks_like_pictures(port->view.shape);
    return false;
}

// The one operand that is not constant, of a node that only moves, blends or scales pixels.
static const bz_view *pixels_of(const bz_node *node) {
    if (node->op != &bz_op_map && node->op != &bz_op_pad && node->op != &bz_op_resize) return NULL;
    const bz_view *found = NULL;
    for (int i = 0; i < node->in_count; i++) {
        if (bz_is_constant(node->in[i])) continue;
        if (found) return NULL;
        found = &node->in[i];
    }
    return node->out_count == 1 && !node->params.in_double ? found : NULL;
}

static bool match_patches(const bz_graph *graph, const bz_view *x, preparation *found) {
    bool is_rearranged = false;
    for (; x && x->value->producer; x = pixels_of(x->value->producer)) {
        if (found->count == MOST_STEPS || x->value->uses > 1) return false;
        is_rearranged |= !bz_is_dense(*x);
        found->steps[found->count++] = x->value->producer;
    }
    return x && found->count && (is_rearranged || !bz_is_dense(*x)) &&
           is_picture_with_digits_to_lose(graph, x->value);
}

// Each element twice, along a new last axis.
static bz_view doubled(bz_graph *graph, bz_view view) {
    brazen_shape shape = view.shape;
    shape.dims[shape.rank++] = 1;
    view = bz_reshape(graph, view, shape);
    shape.dims[shape.rank - 1] = 2;
    return bz_broadcast(graph, view, shape);
}

// A Pad doubles its own result, so that the split can become its epilogue.
static bz_view doubled_rows(bz_graph *graph, bz_view x) {
    const bz_node *pad = bz_dense_producer(x, &bz_op_pad);
    if (!pad || pad->shape.rank == BRAZEN_MAX_RANK) return doubled(graph, x);
    const bz_view pixels = doubled(graph, pad->in[0]);
    return bz_emit(graph, &bz_op_pad, &pad->params, &pixels, 1);
}

// Even elements stay, for the store to round. Odd ones become the rest, which for infinity is 0.
static bz_view split_pairs(bz_graph *graph, bz_view pairs, brazen_dtype dtype) {
    bz_expr expr = {0};
    const int x = bz_expr_leaf(&expr, BZ_OPERAND, true, 0);
    const int rounded =
        bz_expr_call(&expr, dtype == BRAZEN_F16 ? BZ_ROUND_F16 : BZ_ROUND_BF16, x, 0, 0);
    const int rest = bz_expr_call(&expr, BZ_SELECT, bz_expr_float(&expr, 0),
                                  bz_expr_call(&expr, BZ_SUB, x, rounded, 0),
                                  bz_expr_call(&expr, BZ_EQUAL, x, rounded, 0));
    const int is_odd = bz_expr_call(&expr, BZ_AND, bz_expr_leaf(&expr, BZ_INDEX, false, 0),
                                    bz_expr_integer(&expr, 1), 0);
    expr.outputs[0] = bz_expr_call(&expr, BZ_SELECT, rest, x, is_odd);
    return bz_map(graph, &expr, &pairs, 1, dtype);
}

static bool is_split(const bz_node *last) {
    return last->op == &bz_op_map && bz_uses_function(&last->epilogue, BZ_INDEX);
}

// Linear(patches, w) -> Linear([rounded, rest], [w, w]).
bool bz_split_pixels(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    const bz_view x = linear->in[0];
    const brazen_dtype dtype = x.value->dtype;
    preparation found = {0};
    if (!bz_is_narrow_float(dtype) || linear->params.normalize_input ||
        !match_patches(graph, &x, &found) || is_split(found.steps[0]))
        return false;
    for (int i = 0; i < found.count; i++) {
        bz_value *stored = found.steps[i]->out[0].value;
        if (bz_is_narrow_float(stored->dtype)) stored->dtype = BRAZEN_F32;
    }
    // A CPU multiplies this one layer in FP32 sooner than it splits the pixels.
    if (dtype == BRAZEN_BF16 && !bz_is_gpu(bz_target_of(options))) return true;
    const int64_t rows = x.shape.dims[0], k_size = 2 * x.shape.dims[1];
    const bz_view pairs = bz_reshape(graph, doubled_rows(graph, x), BZ_SHAPE(rows, k_size));
    const bz_view weights = doubled(graph, linear->in[1]);
    bz_set_operand(graph, linear, 0, split_pairs(graph, pairs, dtype));
    bz_set_operand(graph, linear, 1,
                   bz_reshape(graph, weights, BZ_SHAPE(linear->shape.dims[1], k_size)));
    return true;
}
