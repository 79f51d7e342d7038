// A spare channel is made and read with weights of zero, and holds one small number throughout.
// Where readers take slices of a product's channels, as a gated unit does, each slice gets its own.
#include "compile/cuda/widen_channels.h"

#include "compile/cuda/channel_joins.h"
#include "compile/cuda/general/general.h"
#include "compile/cuda/tensor_cores.h"
#include "passes/tools/weights.h"

#include <math.h>

enum { MULTIPLE = 8, LEAST_SLICE = 20, MOST_SPREAD_ELEMENTS = 1 << 16 };

typedef struct {
    int64_t channels; // of a row or a slice, if the value could have spare ones after each; else 0
    bool has_heads;   // Attention makes it; or reads it, perhaps after a Norm, in slices that long
    int64_t slice;    // how many channels a later reader takes, if that is not all; else 0
    double spare;
    bool is_wanted;
    bool has_wide_parts; // of a Concat
    bz_value *old, *wide;
    int64_t joined_channels; // where `wide` is a Concat of it and zeros, and `old` is NULL
} value_facts;

static bool is_in_rows(bz_view view, int64_t channels) {
    bz_layout rows;
    return channels > 0 && view.value->elements % channels == 0 && bz_holds_floats(view) &&
           bz_whole_rows(&view.layout, channels, &rows);
}

// A constant that is one number all along each row, as a head's temperature is.
static bool is_one_for_each_row(bz_view view, int64_t channels, bz_layout *rows) {
    bz_layout within;
    return channels > 0 && bz_is_constant(view) && bz_holds_floats(view) &&
           view.value->elements * channels <= MOST_SPREAD_ELEMENTS &&
           bz_layout_split(&view.layout, channels, rows, &within) && bz_is_broadcast(&within) &&
           rows->digits < BZ_MAX_DIGITS;
}

static bool can_widen(const value_facts *facts, bz_view view, int64_t channels) {
    bz_layout rows;
    return is_one_for_each_row(view, channels, &rows) ||
           ((bz_is_constant(view) || facts[view.value->id].channels == channels) &&
            is_in_rows(view, channels));
}

// Whether it is computed, and its spare channels would hold zeros.
static bool can_add_zeros(const value_facts *facts, bz_view view, int64_t channels) {
    return !bz_is_constant(view) && can_widen(facts, view, channels) &&
           facts[view.value->id].spare == 0;
}

// Zeros change none of its sums.
static bool is_rms_norm(const bz_node *node) {
    return node->op == &bz_op_norm && !node->params.centred && node->params.epsilon > 0 &&
           node->epilogue.count + 2 <= BZ_MAX_TERMS;
}

// Heads of half pieces, such as 36, would gain less than their products lose.
static bool has_odd_heads(const bz_node *node) {
    return node->op == &bz_op_attention && bz_is_narrow_float(bz_type_of(node->in[0])) &&
           bz_channels(node->in[0].shape) == bz_channels(node->shape) &&
           bz_channels(node->shape) % (MULTIPLE / 2) && bz_channels(node->shape) > MULTIPLE;
}

static bool keeps_channels_apart(const bz_node *node) {
    const bz_op_params *params = &node->params;
    const int last = node->shape.rank - 1;
    if (node->op == &bz_op_pad)
        return last >= 0 && !params->pad_before[last] && !params->pad_after[last] &&
               params->fill == 0;
    if (node->op == &bz_op_reduce) return params->combine != BZ_COMBINE_PRODUCT;
    return (bz_is_depthwise(node) && !bz_mixes_channels(node) && !bz_multiplies_levels(node)) ||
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

// How many of its first operands have spare channels if its result has.
static int count_followers(const bz_node *node) {
    return node->op == &bz_op_attention ? 3 : keeps_channels_apart(node) || is_rms_norm(node);
}

static void find_slices(const bz_node *node, value_facts *facts) {
    value_facts *result = &facts[node->out[0].value->id];
    const bool has_heads = has_odd_heads(node) || (is_rms_norm(node) && result->has_heads);
    result->has_heads |= has_heads;
    for (int i = 0; i < node->in_count; i++) {
        const bz_view x = node->in[i];
        const int last = x.layout.digits - 1;
        int64_t *slice = &facts[x.value->id].slice;
        if (has_heads && i < count_followers(node)) {
            facts[x.value->id].has_heads = true;
            *slice = bz_channels(x.shape);
        } else if (bz_elements(x.shape) < x.value->elements && last >= 0 &&
                   x.layout.strides[last] == 1) {
            const bool has_channels = i < node->main_count && node->op != &bz_op_concat;
            *slice = has_channels ? bz_channels(x.shape) : x.layout.sizes[last];
        } else if (!*slice && i == 0 && keeps_channels_apart(node)) {
            *slice = result->slice;
        }
    }
}

// Of the result, or 0 if the op cannot make spare ones.
static int64_t channels_of(const value_facts *facts, const bz_node *node) {
    const int64_t last = node->shape.rank ? bz_channels(node->shape) : 0;
    if (bz_mixes_channels(node)) {
        const value_facts *own = &facts[node->out[0].value->id];
        const bool is_worth_it = own->slice >= LEAST_SLICE || own->has_heads;
        return is_worth_it && own->slice % MULTIPLE && last % own->slice == 0 ? own->slice : last;
    }
    if (has_odd_heads(node) || is_rms_norm(node)) {
        for (int i = 0; i < count_followers(node); i++)
            if (!can_add_zeros(facts, node->in[i], last)) return 0;
        return last;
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
    return bz_mixes_channels(node) && bz_suits_tensor_cores(node) &&
           !node->params.normalize_input && bz_channels(node->in[0].shape) % MULTIPLE != 0;
}

// A product takes the heads of an Attention side by side.
static bool reads_wide_heads(const value_facts *facts, const bz_node *node) {
    if (!bz_mixes_channels(node) || node->params.normalize_input) return false;
    const bz_view x = node->in[0];
    const int64_t head = facts[x.value->id].channels;
    return head && facts[x.value->id].has_heads && bz_channels(x.shape) % head == 0 &&
           can_widen(facts, x, head);
}

static bool wants_wide_input(const value_facts *facts, const bz_node *node) {
    return reads_wide_heads(facts, node) ||
           (wants_pieces(node) && can_widen(facts, node->in[0], bz_channels(node->in[0].shape)));
}

// A product stores whole pieces far faster, and a Norm reads rows with gaps as well as any.
static bool wants_gaps(const value_facts *facts, const bz_node *node) {
    if (node->op != &bz_op_norm) return false;
    const bz_node *maker = node->in[0].value->producer;
    return maker && bz_mixes_channels(maker) && bz_channels(node->shape) >= LEAST_SLICE &&
           node->in[0].value->uses == 1 && can_widen(facts, node->in[0], bz_channels(node->shape));
}

// Slices of whole pieces lie in whole pieces only if the rows do.
static bool is_sliced_in_pieces(const value_facts *facts, const bz_node *node) {
    const value_facts *own = &facts[node->out[0].value->id];
    return bz_mixes_channels(node) && own->channels && own->slice && own->slice % MULTIPLE == 0;
}

// A Concat's parts are made in place only if they start at whole pieces.
static bool wants_wide_parts(const bz_graph *graph, const value_facts *facts, const bz_node *node) {
    if (!bz_is_joined_for_products(graph, node)) return false;
    int64_t start = 0, wide = 0;
    bool is_needed = false;
    for (const bz_view *part = node->in; part < node->in + node->in_count; part++) {
        const int64_t channels = part->shape.dims[1];
        if (channels % MULTIPLE && (bz_is_constant(*part) || !can_widen(facts, *part, channels)))
            return false;
        is_needed |= channels >= MULTIPLE && start % MULTIPLE;
        start += channels;
        wide += bz_round_up(channels, MULTIPLE);
    }
    return (is_needed || start % MULTIPLE) && 2 * wide <= 3 * start;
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
    if (is_one_for_each_row(view, channels, &rows)) {
        const bz_view column = {view.value, BZ_SHAPE(view.value->elements, 1),
                                bz_layout_dense(view.value->elements)};
        const bz_view table = bz_broadcast(graph, column, BZ_SHAPE(view.value->elements, channels));
        const bz_layout wide = bz_elements_of_rows(&rows, bz_round_up(channels, MULTIPLE));
        return bz_restride(graph, add_zeros(graph, table, 1, channels), shape, &wide);
    }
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
    if (bz_mixes_channels(node))
        bz_set_operand(graph, node, 1, add_zeros(graph, node->in[1], x.shape.rank - 1, channels));
}

// The mean square shrinks by the share of the zeros, so epsilon does too, and the result is scaled.
static void correct_for_zeros(bz_node *norm, int64_t channels) {
    const double share = (double)channels / (double)bz_round_up(channels, MULTIPLE);
    const bz_expr old = norm->epilogue;
    bz_expr *expr = &norm->epilogue;
    int operands[BZ_MAX_TERMS];
    *expr = (bz_expr){0};
    for (int i = norm->main_count; i < norm->in_count; i++)
        operands[i - norm->main_count] = bz_expr_leaf(expr, BZ_OPERAND, true, i - norm->main_count);
    const int result = bz_expr_call(expr, BZ_MUL, bz_expr_leaf(expr, BZ_RESULT, true, 0),
                                    bz_expr_float(expr, sqrt(share)), 0);
    for (int i = 0; i < norm->out_count; i++)
        expr->outputs[i] = bz_expr_inline(expr, &old, old.outputs[i], result, operands);
    norm->params.epsilon *= share;
}

static void widen_result(bz_graph *graph, value_facts *facts, bz_node *node) {
    const int64_t channels = facts[node->out[0].value->id].channels;
    if (keeps_channels_apart(node)) widen_input(graph, facts, node, channels);
    for (int i = 0; !keeps_channels_apart(node) && i < count_followers(node); i++)
        bz_set_operand(graph, node, i,
                       widen_view(graph, facts, node->in[i], channels,
                                  with_spares(node->in[i].shape, channels)));
    if (node->op == &bz_op_norm) correct_for_zeros(node, channels);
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

static void widen_parts(bz_graph *graph, const value_facts *facts, bz_node *concat) {
    bz_new_join join = {.count = concat->in_count};
    for (int i = 0; i < join.count; i++) {
        bz_view part = concat->in[i];
        const int64_t channels = part.shape.dims[1];
        part.shape.dims[1] = bz_round_up(channels, MULTIPLE);
        join.parts[i] =
            channels % MULTIPLE ? widen_view(graph, facts, part, channels, part.shape) : part;
        join.starts[i] = join.channels;
        join.channels += part.shape.dims[1];
    }
    bz_rejoin(graph, concat, &join);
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

static void widen_for_product(bz_graph *graph, value_facts *facts, bz_node *node) {
    if (wants_wide_input(facts, node))
        widen_input(graph, facts, node, facts[node->in[0].value->id].channels);
    else if (wants_pieces(node)) join_zeros(graph, facts, node);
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
        if (wants_wide_input(facts, node) || wants_gaps(facts, node))
            facts[node->in[0].value->id].is_wanted = true;
        if (is_sliced_in_pieces(facts, node)) facts[node->out[0].value->id].is_wanted = true;
        const bool has_wide_parts = wants_wide_parts(graph, facts, node);
        facts[node->out[0].value->id].has_wide_parts = has_wide_parts;
        for (int i = 0; has_wide_parts && i < node->in_count; i++)
            facts[node->in[i].value->id].is_wanted |= node->in[i].shape.dims[1] % MULTIPLE != 0;
        for (int i = 0; is_wanted(facts, node) && i < node->in_count; i++)
            if (i < count_followers(node) || i >= node->main_count)
                facts[node->in[i].value->id].is_wanted = true;
    }
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        const bool is_rejoined = node->in_count > 0 && node->in[0].value->id >= count;
        if (facts[node->out[0].value->id].has_wide_parts) widen_parts(graph, facts, node);
        else if (!is_rejoined) widen_for_product(graph, facts, node);
        if (is_wanted(facts, node)) widen_result(graph, facts, node);
    }
    for (const value_facts *own = facts; own < facts + count; own++)
        if (own->old)
            bz_replace_value(graph, own->old,
                             (bz_view){own->wide, BZ_SHAPE(own->old->elements),
                                       without_spares(own->old->elements, own->channels)});
    bz_remove_dead(graph);
}
