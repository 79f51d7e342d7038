#include "compile/cuda/channel_joins.h"

#include "passes/tools/weights.h"

#include <string.h>

bool bz_mixes_channels(const bz_node *node) {
    return bz_has_weights(node) && node->params.groups <= 1 && !bz_multiplies_levels(node);
}

bool bz_joins_channels(const bz_node *node) {
    return node->op == &bz_op_concat && node->shape.dims[2] == 1 && bz_is_plain(node) &&
           node->in_count <= BZ_MOST_JOINED_PARTS && bz_holds_floats(node->out[0]) &&
           !node->params.in_double;
}

bool bz_is_joined_for_products(const bz_graph *graph, const bz_node *node) {
    const bz_value *value = node->out[0].value;
    if (!bz_joins_channels(node)) return false;
    int readers = 0;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use), readers++) {
        const bz_view x = use.node->in[0];
        bz_layout rows;
        if (use.operand != 0 || !bz_mixes_channels(use.node) || use.node->params.normalize_input ||
            !bz_is_constant(use.node->in[1]) || bz_channels(x.shape) != node->shape.dims[1] ||
            !bz_whole_rows(&x.layout, node->shape.dims[1], &rows))
            return false;
    }
    return readers > 0 && readers == value->uses;
}

static bz_view move_weights(bz_graph *graph, bz_view old, const bz_node *concat,
                            const bz_new_join *join) {
    brazen_shape shape = old.shape;
    shape.dims[shape.rank - 1] = join->channels;
    const bz_matrix from = bz_load_matrix(graph, old), to = bz_new_matrix(graph, shape);
    for (int64_t row = 0; from.data && to.data && row < to.rows; row++) {
        const float *weights = from.data + row * from.columns;
        for (int i = 0; i < concat->in_count; weights += concat->in[i++].shape.dims[1])
            memcpy(to.data + row * to.columns + join->starts[i] - join->first, weights,
                   (size_t)concat->in[i].shape.dims[1] * sizeof *weights);
    }
    return to.view;
}

bz_node *bz_rejoin(bz_graph *graph, bz_node *concat, const bz_new_join *join) {
    const bz_value *old = concat->out[0].value;
    graph->cursor = concat;
    const bz_view joined = bz_emit(graph, &bz_op_concat, NULL, join->parts, join->count);
    graph->cursor = NULL;
    if (!joined.value) return NULL;
    joined.value->dtype = old->dtype;
    for (bz_use use = bz_first_use(graph, old); use.node; bz_next_use(&use)) {
        bz_view x = {joined.value, use.node->in[0].shape};
        bz_layout rows;
        bz_whole_rows(&use.node->in[0].layout, concat->shape.dims[1], &rows);
        for (int digit = 0; digit < rows.digits; digit++)
            rows.strides[digit] *= joined.shape.dims[1];
        rows.offset = rows.offset * joined.shape.dims[1] + join->first;
        bz_add_digit(&rows, join->channels, 1);
        x.shape.dims[x.shape.rank - 1] = join->channels;
        x.layout = bz_shortened(&rows);
        bz_set_operand(graph, use.node, 0, x);
        bz_set_operand(graph, use.node, 1, move_weights(graph, use.node->in[1], concat, join));
    }
    return graph->status == BRAZEN_OK ? joined.value->producer : NULL;
}
