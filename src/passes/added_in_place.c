// Concat(x[:n], x[n:] + y) -> x + Pad(y), which is what `x[n:] += y` says. Where x is attention's
// scores, that attention can then be recognised.
#include "passes/rules.h"
#include "passes/tools/site.h"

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
        const bz_op_params padding = {.pad_before = {0, kept.shape.dims[1]}};
        const bz_view padded = bz_emit(graph, &bz_op_pad, &padding, &added, 1);
        bz_replace_result(graph, concat, bz_binary(graph, BZ_ADD, whole, padded));
        return true;
    }
    return false;
}
