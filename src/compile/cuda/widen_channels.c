// A spare channel is made and read with weights of zero, and holds one small number throughout.
// Where readers take slices of a product's channels, as a gated unit does, each slice gets its own.
#include "compile/cuda/widen_channels.h"

#include "compile/cuda/general/general.h"
#include "compile/cuda/tensor_cores.h"
#include "passes/tools/weights.h"

#include <math.h>

enum { MULTIPLE = 8, LEAST_SLICE = 20 };

typedef struct {
    int64_t channels; // of a row or a slice, if the value could have spare ones after each; else 0
    int64_t slice;    // how many channels a later reader takes, if that is not all; else 0
    double spare;
    bool is_wanted;
    bz_value *old, *wide;
    int64_t joined_channels; // where `wide` is a Concat of it and zeros, and `old` is NULL
} value_facts;

static bool is_in_rows(bz_view view, int64_t channels) {
    bz_layout rows;
    return channels > 0 && view.value->elements % channels == 0 && bz_holds_floats(view) &&
           bz_whole_rows(&view.layout, channels, &rows);
}

static bool can_widen(const value_facts *facts, bz_view view, int64_t channels) {
    return (bz_is_constant(view) || facts[view.value->id].channels == channels) &&
           is_in_rows(view, channels);
}

static bool mixes_channels(const bz_node *node) {
    return bz_has_weights(node) && node->params.groups <= 1 && !bz_multiplies_levels(node);
}

static bool keeps_channels_apart(const bz_node *node) {
    const bz_op_params *params = &node->params;
    const int last = node->shape.rank - 1;
    if (node->op == &bz_op_pad)
        return last >= 0 && !params->pad_before[last] && !params->pad_after[last] &&
               params->fill == 0;
    if (node->op == &bz_op_reduce) return params->combine != BZ_COMBINE_PRODUCT;
    return (bz_is_depthwise(node) && !mixes_channels(node) && !bz_multiplies_levels(node)) ||
           node->op == &bz_op_pool || node->op == &bz_op_resize;
}

// The first operand. A depthwise 3-D convolution's has a channel's planes together, and this view
// has a plane's channels; or, with `back`, the reverse.
static bz_view turn_planes(const bz_node *node, bz_view x, bool back) {
    const int64_t planes =
        node->op == &bz_op_conv && node->params.groups > 1 ? node->in[1].shape.dims[3] : 1;
    if (planes == 1) return x;
    const int64_t *dims = x.shape.dims, pixels = bz_elements_between(x.shape, 0, 3);
    const int64_t channels = back ? dims[4] : dims[3] / planes;
    const int64_t fast = back ? planes : channels, slow = back ? channels : planes;
    const bz_layout order =
        bz_layout_strided(3, (int64_t[]){pixels, slow, fast}, (int64_t[]){slow * fast, 1, slow}, 0);
    bz_view turned = x;
    bz_reindex(x, &order,
               back ? BZ_SHAPE(dims[0], dims[1], dims[2], channels * planes)
                    : BZ_SHAPE(dims[0], dims[1], dims[2], planes, channels),
               &turned);
    return turned;
}

static void find_slices(const bz_node *node, value_facts *facts) {
    for (int i = 0; i < node->in_count; i++) {
        const bz_view x = node->in[i];
        const int last = x.layout.digits - 1;
        int64_t *slice = &facts[x.value->id].slice;
        if (bz_elements(x.shape) < x.value->elements && last >= 0 && x.layout.strides[last] == 1)
            *slice = i < node->main_count ? bz_channels(x.shape) : x.layout.sizes[last];
        else if (!*slice && i == 0 && keeps_channels_apart(node))
            *slice = facts[node->out[0].value->id].slice;
    }
}

// Of the result, or 0 if the op cannot make spare ones.
static int64_t channels_of(const value_facts *facts, const bz_node *node) {
    const int64_t last = node->shape.rank ? bz_channels(node->shape) : 0;
    if (mixes_channels(node)) {
        const int64_t slice = facts[node->out[0].value->id].slice;
        return slice >= LEAST_SLICE && slice % MULTIPLE && last % slice == 0 ? slice : last;
    }
    if (keeps_channels_apart(node)) {
        const bz_view x = turn_planes(node, node->in[0], false);
        const int64_t channels = facts[x.value->id].channels;
        return can_widen(facts, x, channels) && last % channels == 0 &&
                       facts[x.value->id].spare == 0 && bz_channels(x.shape) == last
                   ? channels
                   : 0;
    }
    for (int i = 0; node->op == &bz_op_map && i < node->in_count; i++)
        if (!bz_is_constant(node->in[i])) return facts[node->in[i].value->id].channels;
    return 0;
}

static bz_layout without_spares(int64_t elements, int64_t channels) {
    return bz_layout_strided(2, (int64_t[]){elements / channels, channels},
                             (int64_t[]){bz_round_up(channels, MULTIPLE), 1}, 0);
}

static void study_node(const bz_graph *graph, const bz_node *node, value_facts *facts) {
    const int64_t channels = channels_of(facts, node);
    if (channels % MULTIPLE == 0 || node->params.in_double) return;
    bz_scalar_value operands[BZ_MAX_TERMS], terms[BZ_MAX_TERMS];
    for (int i = node->main_count; i < node->in_count; i++) {
        if (!can_widen(facts, node->in[i], channels)) return;
        operands[i - node->main_count].number = facts[node->in[i].value->id].spare;
    }
    if (bz_uses_function(&node->epilogue, BZ_INDEX) || bz_uses_function(&node->epilogue, BZ_GUARD))
        return;
    bz_expr_evaluate(&node->epilogue, (bz_scalar_value){.number = 0}, operands, 0, terms);
    for (int i = 0; i < node->out_count; i++) {
        const bz_value *value = node->out[i].value;
        if (!is_in_rows(node->out[i], channels) || bz_holds_levels(node->out[i]) ||
            bz_is_output(graph, value) || !(fabs(terms[node->epilogue.outputs[i]].number) <= 1))
            return;
        const bz_layout narrow = without_spares(value->elements, channels);
        if (!bz_can_redirect(graph, value, &narrow)) return;
    }
    for (int i = 0; i < node->out_count; i++) {
        facts[node->out[i].value->id].channels = channels;
        facts[node->out[i].value->id].spare = terms[node->epilogue.outputs[i]].number;
    }
}

static bool wants_pieces(const bz_node *node) {
    return mixes_channels(node) && bz_suits_tensor_cores(node) && !node->params.normalize_input &&
           bz_channels(node->in[0].shape) % MULTIPLE != 0;
}

static bool wants_wide_input(const value_facts *facts, const bz_node *node) {
    return wants_pieces(node) && can_widen(facts, node->in[0], bz_channels(node->in[0].shape));
}

// Slices of whole pieces lie in whole pieces only if the rows do.
static bool is_sliced_in_pieces(const value_facts *facts, const bz_node *node) {
    const value_facts *own = &facts[node->out[0].value->id];
    return mixes_channels(node) && own->channels && own->slice && own->slice % MULTIPLE == 0;
}

static bool is_wanted(const value_facts *facts, const bz_node *node) {
    bool wanted = false;
    for (int i = 0; i < node->out_count; i++) wanted |= facts[node->out[i].value->id].is_wanted;
    return wanted;
}

// After every `channels` along the axis.
static bz_view add_zeros(bz_graph *graph, bz_view x, int axis, int64_t channels) {
    const int64_t slices = x.shape.dims[axis] / channels, wide = bz_round_up(channels, MULTIPLE);
    const int64_t outer = bz_elements_between(x.shape, 0, axis) * slices;
    const int64_t inner = bz_elements_between(x.shape, axis + 1, x.shape.rank);
    const bz_view parts[] = {
        bz_reshape(graph, x, BZ_SHAPE(outer, channels, inner)),
        bz_broadcast(graph, bz_float_constant(graph, 0), BZ_SHAPE(outer, wide - channels, inner))};
    x.shape.dims[axis] = slices * wide;
    return bz_reshape(graph, bz_concat(graph, parts, 2, 1), x.shape);
}

static brazen_shape with_spares(brazen_shape shape, int64_t channels) {
    if (shape.rank == 0 || bz_channels(shape) % channels)
        shape = BZ_SHAPE(bz_elements(shape) / channels, channels);
    shape.dims[shape.rank - 1] = bz_channels(shape) / channels * bz_round_up(channels, MULTIPLE);
    return shape;
}

static bz_view widen_view(bz_graph *graph, const value_facts *facts, bz_view view, int64_t channels,
                          brazen_shape shape) {
    bz_layout rows;
    bz_whole_rows(&view.layout, channels, &rows);
    const bz_layout layout = bz_elements_of_rows(&rows, bz_round_up(channels, MULTIPLE));
    if (!bz_is_constant(view)) return (bz_view){facts[view.value->id].wide, shape, layout};
    const int64_t elements = view.value->elements;
    const bz_view table = {view.value, BZ_SHAPE(elements / channels, channels),
                           bz_layout_dense(elements)};
    return bz_restride(graph, add_zeros(graph, table, 1, channels), shape, &layout);
}

static void widen_input(bz_graph *graph, const value_facts *facts, bz_node *node,
                        int64_t channels) {
    const bz_view x = turn_planes(node, node->in[0], false);
    const bz_view wide = widen_view(graph, facts, x, channels, with_spares(x.shape, channels));
    bz_set_operand(graph, node, 0, turn_planes(node, wide, true));
    if (mixes_channels(node))
        bz_set_operand(graph, node, 1, add_zeros(graph, node->in[1], x.shape.rank - 1, channels));
}

static void widen_result(bz_graph *graph, value_facts *facts, bz_node *node) {
    const int64_t channels = facts[node->out[0].value->id].channels;
    if (keeps_channels_apart(node)) widen_input(graph, facts, node, channels);
    node->shape = with_spares(node->shape, channels);
    if (node->params.groups > 1) node->params.groups = (int)bz_channels(node->shape);
    for (int i = 1; bz_has_weights(node) && i < 3; i++)
        bz_set_operand(graph, node, i, add_zeros(graph, node->in[i], 0, channels));
    for (int i = node->main_count; i < node->in_count; i++)
        bz_set_operand(graph, node, i,
                       widen_view(graph, facts, node->in[i], channels, node->shape));
    for (int i = 0; i < node->out_count; i++) {
        value_facts *own = &facts[node->out[i].value->id];
        own->old = node->out[i].value;
        own->wide = bz_new_value(graph, own->old->dtype, bz_elements(node->shape));
        bz_set_output(graph, node, i, widen_view(graph, facts, node->out[i], channels, node->shape),
                      node->epilogue.outputs[i]);
    }
}

// Whatever else makes the input can store it beside zeros, since a Concat needs no copy. A few
// channels are left to be padded as a stem's are.
static void join_zeros(bz_graph *graph, value_facts *facts, bz_node *node) {
    const bz_view x = node->in[0];
    const int64_t channels = bz_channels(x.shape), rows = x.value->elements / channels;
    value_facts *own = &facts[x.value->id];
    // Half of a Concat will do, as after a channel shuffle.
    const int64_t parts = x.value->producer && x.value->producer->op == &bz_op_concat ? 2 : 1;
    if (own->is_wanted || !x.value->producer || bz_is_output(graph, x.value) ||
        channels < 2 * MULTIPLE || parts * bz_elements(x.shape) < x.value->elements ||
        !is_in_rows(x, channels) || (own->wide && own->joined_channels != channels))
        return;
    if (!own->wide) {
        graph->cursor = node;
        const bz_view all = {x.value, BZ_SHAPE(rows, channels), bz_layout_dense(rows * channels)};
        own->wide = add_zeros(graph, all, 1, channels).value;
        graph->cursor = NULL;
        if (!own->wide) return;
        own->wide->dtype = x.value->dtype;
        own->joined_channels = channels;
    }
    widen_input(graph, facts, node, channels);
}

void bz_widen_channels(bz_graph *graph) {
    const int count = graph->value_count;
    value_facts *facts = BZ_NEW(&graph->arena, value_facts, count + 1);
    if (!facts) {
        bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
        return;
    }
    for (const bz_node *node = graph->last; node; node = node->previous) find_slices(node, facts);
    for (const bz_node *node = graph->first; node; node = node->next)
        study_node(graph, node, facts);
    for (const bz_node *node = graph->last; node; node = node->previous) {
        if (wants_wide_input(facts, node)) facts[node->in[0].value->id].is_wanted = true;
        if (is_sliced_in_pieces(facts, node)) facts[node->out[0].value->id].is_wanted = true;
        const int first = keeps_channels_apart(node) ? 0 : node->main_count;
        for (int i = first; is_wanted(facts, node) && i < node->in_count; i++)
            facts[node->in[i].value->id].is_wanted = true;
    }
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        if (wants_wide_input(facts, node))
            widen_input(graph, facts, node, bz_channels(node->in[0].shape));
        else if (wants_pieces(node)) join_zeros(graph, facts, node);
        if (is_wanted(facts, node)) widen_result(graph, facts, node);
    }
    for (const value_facts *own = facts; own < facts + count; own++)
        if (own->old)
            bz_replace_value(graph, own->old,
                             (bz_view){own->wide, BZ_SHAPE(own->old->elements),
                                       without_spares(own->old->elements, own->channels)});
    bz_remove_dead(graph);
}
