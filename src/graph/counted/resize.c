// Resize to sizes that depend on data, as Mask R-CNN does for each mask.
#include "graph/counted/counted.h"
#include "graph/ops/resize_table.h"
#include "graph/ops/table.h"

enum { SIZES = 3 };

static bz_view interpolated(bz_lowering *op, bz_view x, int axis, int64_t bound, bz_view size,
                            bz_mapping mapping) {
    bz_graph *g = op->graph;
    const brazen_dtype real = bz_float_type(g);
    const double length = (double)x.shape.dims[axis];
    const bz_view centres = bz_with_number(g, BZ_ADD, bz_cast(g, bz_iota(g, bound), real), 0.5);
    bz_view at =
        bz_binary(g, BZ_DIV, bz_with_number(g, BZ_MUL, centres, length), bz_cast(g, size, real));
    at = bz_clamp(g, bz_with_number(g, BZ_SUB, at, 0.5), 0, length - 1);
    if (mapping == BZ_PYTORCH_HALF_PIXEL)
        at = bz_keep_where(g, bz_with_number(g, BZ_NOT_EQUAL, size, 1), at, 0);
    const bz_view below = bz_unary(g, BZ_FLOOR, at);
    const bz_view share = bz_along_axis(g, bz_binary(g, BZ_SUB, at, below), axis, x.shape.rank);
    const bz_view low = bz_rearranged(op, x, axis, bz_cast(g, below, BRAZEN_I64));
    const bz_view high =
        bz_rearranged(op, x, axis, bz_cast(g, bz_unary(g, BZ_CEIL, at), BRAZEN_I64));
    const bz_view rest = bz_binary(g, BZ_SUB, bz_number_like(g, share, 1), share);
    return bz_scale_and_shift(g, low, rest, bz_binary(g, BZ_MUL, high, share));
}

// The ordinary Resize does the axes whose sizes are known.
static void resize_to_counts(bz_lowering *op) {
    const brazen_shape from = op->in[0].shape;
    const bz_mapping mapping =
        bz_choice_attr(op, "coordinate_transformation_mode", BZ_MAPPING_WORDS);
    if (bz_choice_attr(op, "mode", BZ_FILTER_WORDS) != BZ_FILTER_LINEAR ||
        !bz_holds_floats(op->in[0]) ||
        (mapping != BZ_HALF_PIXEL && mapping != BZ_PYTORCH_HALF_PIXEL) ||
        bz_flag_attr(op, "antialias", false) || bz_has_attr(op, "axes") ||
        bz_choice_attr(op, "keep_aspect_ratio_policy", "stretch not_larger not_smaller"))
        bz_refuse_counts(op, "any but plain linear resizing by half pixels");
    if (!bz_only_counts_before(op, 0)) return;
    bz_counts *counts = &op->out_counts[0];
    const brazen_shape bounds = bz_take_bounds(op, SIZES, counts);
    brazen_shape known = bounds;
    for (int axis = 0; axis < known.rank; axis++)
        if (counts->of[axis]) known.dims[axis] = from.dims[axis];
    op->in[SIZES] = bz_int_list(op->graph, known.dims, known.rank);
    if (!bz_failed(op)) bz_lower_node(op);
    for (int axis = known.rank - 1; axis >= 0 && !bz_failed(op); axis--)
        if (counts->of[axis])
            op->out[0] = interpolated(op, op->out[0], axis, bounds.dims[axis],
                                      bz_true_length(op->graph, op->out[0], counts, axis), mapping);
}

void bz_counted_resize(bz_lowering *op) {
    if (op->in_ranges[SIZES]) resize_to_counts(op);
    else bz_counted_batch(op);
}
