// PyTorch exports `x[:, 1:] = y` as a ScatterND whose indices are a Concat of broadcast ranges,
// with a tuple for each element of y. They would be many times the size of x, so they are joined
// only when some other op reads them.
#include "graph/counted/counted.h"
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"
#include "graph/specializer.h"

#include <string.h>

static bool joins_constant_tuples(bz_lowering *op) {
    if (strcmp(op->node->op, "Concat") != 0 || op->in_count < 2 || op->selects ||
        !bz_check_node(op))
        return false;
    const bz_view first = op->in[0];
    const int last = first.shape.rank - 1;
    const int64_t axis = bz_int_attr(op, "axis", 0);
    if (last < 1 || (axis != -1 && axis != last) || first.shape.dims[last] != 1) return false;
    for (int i = 0; i < op->in_count; i++)
        if (!bz_is_constant(op->in[i]) || op->in_types[i] != BRAZEN_I64 ||
            !bz_same_shape(op->in[i].shape, first.shape) || bz_has_counts(&op->in_counts[i]))
            return false;
    return bz_elements(first.shape) > first.value->elements;
}

bool bz_defer_tuples(bz_specializer *s, bz_lowering *op) {
    if (!joins_constant_tuples(op)) return false;
    bz_sequence *members = BZ_NEW(&s->graph->arena, bz_sequence, 1);
    bz_view *items = BZ_NEW(&s->graph->arena, bz_view, op->in_count);
    if (!members || !items) return false;
    *members = (bz_sequence){op->in_count, memcpy(items, op->in, op->in_count * sizeof *items)};
    brazen_shape shape = op->in[0].shape;
    shape.dims[shape.rank - 1] = op->in_count;
    s->values[op->node->out[0]->id] = (bz_lowered_value){bz_filled(s->graph, BRAZEN_I64, shape, 0),
                                                         BRAZEN_I64, .tuple_members = members};
    return true;
}

// The rules for counted axes change the indices.
bool bz_takes_tuple_members(const bz_specializer *s, const bz_source_node *node, int input) {
    if (input != 1 || strcmp(node->op, "ScatterND") != 0) return false;
    for (int i = 0; i < node->in_count; i++) {
        const bz_lowered_value *value = node->in[i] ? &s->values[node->in[i]->id] : NULL;
        if (!value || bz_has_counts(&value->counts) || value->range) return false;
    }
    return true;
}

void bz_join_tuples(bz_graph *graph, bz_lowered_value *value) {
    const bz_sequence *members = value->tuple_members;
    if (!members) return;
    value->view = bz_concat(graph, members->items, members->count, value->view.shape.rank - 1);
    value->tuple_members = NULL;
}
