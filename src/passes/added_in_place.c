// Concat(x[:n], x[n:] + y) -> x + Pad(y), which is what `x[n:] += y` says. Where x is attention's
// scores, that attention can then be recognised.
#include "passes/rules.h"
#include "passes/tools/site.h"
#include "passes/tools/slice_mask.h"

// Where y is itself the end of a value of that size, a Map reads all of that, and needs no Pad.
static bz_view add_after(bz_graph *graph, bz_view x, bz_view y, int64_t first) {
    bz_view in[] = {x, {y.value, x.shape}, {0}};
    if (bz_is_constant(y) || y.value->elements != bz_elements(x.shape) ||
        !bz_continue_layout(y, first, x.shape.dims[1], &in[1].layout) ||
        !bz_layout_fits(&in[1].layout, y.value->elements)) {
        const bz_op_params padding = {.pad_before = {0, first}};
        return bz_binary(graph, BZ_ADD, x, bz_emit(graph, &bz_op_pad, &padding, &y, 1));
    }
    in[2] = bz_slice_mask(graph, x.shape, first, y.shape.dims[1]);
    bz_expr expr = {0};
    const int kept = bz_expr_leaf(&expr, BZ_OPERAND, true, 0);
    const int sum = bz_expr_call(&expr, BZ_ADD, kept, bz_expr_leaf(&expr, BZ_OPERAND, true, 1), 0);
    expr.outputs[0] =
        bz_expr_call(&expr, BZ_SELECT, sum, kept, bz_expr_leaf(&expr, BZ_OPERAND, false, 2));
    return bz_map(graph, &expr, in, BZ_COUNT(in), BRAZEN_F32);
}

bool bz_pad_what_is_added(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    (void)options;
    const bz_view kept = concat->in[0];
    if (concat->main_count != 2 || !bz_is_plain(concat) || !bz_holds_floats(kept) ||
        !bz_plain_producer(kept, &bz_op_matmul) || concat->in[1].value->uses != 1)
        return false;
    const bz_site sum = bz_site_of(concat->in[1]);
    for (int side = 0; side < 2 && bz_function_of(&sum) == BZ_ADD; side++) {
        bz_view whole, added = bz_argument(&sum, 1 - side).view;
        if (!added.value ||
            !bz_join_slices(kept, bz_argument(&sum, side).view, concat->shape, &whole))
            continue;
        added.shape = concat->in[1].shape;
        bz_replace_result(graph, concat, add_after(graph, whole, added, kept.shape.dims[1]));
        return true;
    }
    return false;
}
