#include "compile/cpu/emulate_tf32.h"

#include "base/number.h"
#include "compile/cuda/tensor_cores.h"

#include <string.h>

static bz_view rounded_constant(bz_graph *graph, bz_view all) {
    void *data;
    const bz_view rounded = bz_new_constant(graph, BRAZEN_F32, all.shape, &data);
    if (!data) return rounded;
    bz_read_constant(all, BRAZEN_F32, data);
    for (float *number = data; number < (float *)data + all.value->elements; number++) {
        const uint32_t bits = bz_split(*number, false).high;
        memcpy(number, &bits, sizeof bits);
    }
    return rounded;
}

// Beside 2^13 times itself, a number keeps 11 of FP32's 24 bits. No pass simplifies this any more.
static bz_view rounded_at_run_time(bz_graph *graph, bz_view all) {
    bz_expr expr = {0};
    const int x = bz_expr_leaf(&expr, BZ_OPERAND, true, 0);
    const int large = bz_expr_call(&expr, BZ_MUL, x, bz_expr_float(&expr, 0x1p13), 0);
    const int rounded =
        bz_expr_call(&expr, BZ_SUB, bz_expr_call(&expr, BZ_ADD, x, large, 0), large, 0);
    const int has_room = bz_expr_call(&expr, BZ_LESS, bz_expr_call(&expr, BZ_ABS, x, 0, 0),
                                      bz_expr_float(&expr, 0x1p114), 0);
    expr.outputs[0] = bz_expr_call(&expr, BZ_SELECT, rounded, x, has_room);
    return bz_map(graph, &expr, &all, 1, BRAZEN_F32);
}

void bz_emulate_tf32(bz_graph *graph) {
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        graph->cursor = node;
        for (int i = 0; node->params.rounds_factors && i < bz_max(node->op->factors, 2); i++) {
            const bz_view old = node->in[i];
            const int64_t count = old.value->elements;
            const bz_view all = {old.value, BZ_SHAPE(count), bz_layout_dense(count)};
            const bz_view rounded = bz_is_constant(all) ? rounded_constant(graph, all)
                                                        : rounded_at_run_time(graph, all);
            if (!rounded.value) break;
            bz_set_operand(graph, node, i, (bz_view){rounded.value, old.shape, old.layout});
            if (bz_is_constant(all)) bz_drop_if_unused(graph, old.value);
        }
    }
    graph->cursor = NULL;
}
