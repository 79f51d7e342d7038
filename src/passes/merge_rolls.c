// A roll along two axes, as in Swin's shifted windows, is exported as two Concats of slices. They
// only move runs of elements, so together they are one Gather of rows.
#include "passes/rules.h"
#include "passes/tools/affine.h"

#define MAX_MOVES 4
#define MIN_RUN 8 // shorter runs would need an index for nearly every element

// The Concats that the elements pass through, the last first, and the value that they come from.
typedef struct {
    const bz_node *nodes[MAX_MOVES];
    int count;
    bz_value *source;
} moves;

// What a part is a copy of, or NULL. A slice that no layout could express reads such a copy.
static const bz_view *original(const bz_view *part) {
    const bz_node *map = part->value->producer;
    return map && map->op == &bz_op_map && map->out_count == 1 && bz_is_dense(map->out[0]) &&
                   map->epilogue.count == 1 && map->in_count == 1 &&
                   map->in[0].value->dtype == part->value->dtype
               ? map->in
               : NULL;
}

// The one value that a Concat's parts come from, or NULL.
static bz_value *only_source(const bz_node *node) {
    bz_value *source = NULL;
    for (int i = 0; node && node->op == &bz_op_concat && bz_is_plain(node) && i < node->in_count;
         i++) {
        bz_value *value = (original(&node->in[i]) ? original(&node->in[i]) : &node->in[i])->value;
        if ((i && value != source) || value->dtype != node->out[0].value->dtype) return NULL;
        source = value;
    }
    return source;
}

static bool find_moves(const bz_graph *graph, const bz_node *node, moves *found) {
    for (bz_value *source; found->count < MAX_MOVES && (source = only_source(node));) {
        found->nodes[found->count++] = node;
        found->source = source;
        node = bz_only_feeds(graph, source, node) ? source->producer : NULL;
    }
    return found->count >= 2;
}

// Moves an index through a view, and shortens `*run` to the elements that stay together.
static int64_t pass_through(const bz_view *view, int64_t index, int64_t *run) {
    const bz_layout *layout = &view->layout;
    const int last = layout->digits - 1;
    const int64_t size = last >= 0 && layout->strides[last] == 1 ? layout->sizes[last] : 1;
    *run = bz_min(*run, size - index % size);
    return bz_layout_at(layout, index);
}

// Where element `index` of the result lies in the source. Returns how many lie together there.
static int64_t trace(const moves *found, int64_t index, int64_t *position) {
    int64_t run = INT64_MAX;
    for (int i = 0; i < found->count; i++) {
        const bz_view *part = found->nodes[i]->in;
        const int64_t *dims = found->nodes[i]->shape.dims, outer = index / (dims[1] * dims[2]);
        index %= dims[1] * dims[2];
        while (index >= part->shape.dims[1] * dims[2]) index -= part++->shape.dims[1] * dims[2];
        run = bz_min(run, part->shape.dims[1] * dims[2] - index);
        index = pass_through(part, outer * part->shape.dims[1] * dims[2] + index, &run);
        if (original(part)) index = pass_through(original(part), index, &run);
    }
    *position = index;
    return run;
}

// The longest rows that are never split.
static int64_t find_row_length(const moves *found, int64_t elements) {
    int64_t length = found->source->elements;
    for (int64_t index = 0, run, position; index < elements && length >= MIN_RUN; index += run) {
        run = trace(found, index, &position);
        length = bz_gcd(bz_gcd(length, run), position);
    }
    return length;
}

// Whether a Norm, and then its scale and shift, make `x` by treating all its rows alike.
static bool comes_from_norm(bz_view x, int64_t length, int steps) {
    const bz_node *node = x.value->producer;
    if (!node || !bz_is_dense(x) || !bz_is_dense(node->out[0]) || steps == 0) return false;
    if (node->op == &bz_op_norm) return bz_is_plain(node) && length % node->shape.dims[1] == 0;
    const int operand = bz_affine_operand(node);
    return operand >= 0 && bz_is_per_channel(node, &x.layout, length) &&
           node->in[operand].value->uses == 1 &&
           comes_from_norm(node->in[operand], length, steps - 1);
}

// With `before_norm`, a LayerNorm comes after the Gather, where a Linear can take it in.
static bz_view gather_rows(bz_graph *graph, bz_view x, bz_view indices, bool before_norm) {
    const int64_t length = indices.shape.dims[2];
    if (!before_norm) {
        x = bz_reshape(graph, x, BZ_SHAPE(1, bz_elements(x.shape) / length, length));
        return bz_emit(graph, &bz_op_gather, NULL, (bz_view[]){x, indices}, 2);
    }
    const bz_node *node = x.value->producer;
    const bool is_norm = node->op == &bz_op_norm;
    const int operand = is_norm ? 0 : bz_affine_operand(node);
    bz_view in[BZ_MAX_TERMS];
    for (int i = 0; i < node->in_count; i++) in[i] = node->in[i];
    in[operand] =
        bz_reshape(graph, gather_rows(graph, in[operand], indices, !is_norm), node->shape);
    const bz_view result = is_norm
                               ? bz_emit(graph, node->op, &node->params, in, 1)
                               : bz_map(graph, &node->epilogue, in, node->in_count, x.value->dtype);
    bz_inherit_modules(graph, result, node);
    return result;
}

// A CPU copies a Concat's runs quickly, and has no launches to save.
bool bz_merge_rolls(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    moves found = {0};
    if (!bz_target_of(options)->has_costly_steps || !find_moves(graph, concat, &found))
        return false;
    const int64_t elements = bz_elements(concat->shape), length = find_row_length(&found, elements);
    if (length < MIN_RUN) return false;
    void *data;
    bz_view indices = bz_new_constant(graph, BRAZEN_I64, BZ_SHAPE(1, elements / length, 1), &data);
    for (int64_t row = 0, position; data && row < elements / length; row++) {
        trace(&found, row * length, &position);
        ((int64_t *)data)[row] = position / length;
    }
    indices = bz_broadcast(graph, indices, BZ_SHAPE(1, elements / length, length));
    if (!indices.value) return false;
    bz_value *source = found.source;
    const bz_view x = {source, BZ_SHAPE(source->elements), bz_layout_dense(source->elements)};
    const bool before_norm = source->elements == elements &&
                             bz_only_feeds(graph, source, found.nodes[found.count - 1]) &&
                             !bz_widened_type(graph, source, options) &&
                             comes_from_norm(x, length, MAX_MOVES);
    bz_replace_result(graph, concat, gather_rows(graph, x, indices, before_norm));
    return true;
}
