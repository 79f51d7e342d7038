// Ops that keep every element and only rearrange or repeat them. All are views.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

static bz_view identity(bz_lowering *op) { return op->in[0]; }

static bz_view reshape(bz_lowering *op) {
    const bz_view x = op->in[0];
    const bz_ints sizes = bz_ints_input(op, 1);
    const bool allow_zero = bz_flag_attr(op, "allowzero", false);
    brazen_shape shape = {.rank = sizes.count};
    int inferred = -1;
    for (int axis = 0; axis < sizes.count && axis < BRAZEN_MAX_RANK; axis++) {
        shape.dims[axis] = sizes.items[axis];
        if (sizes.items[axis] == -1 && inferred < 0) {
            shape.dims[inferred = axis] = 1;
        } else if (sizes.items[axis] == 0 && !allow_zero) {
            BZ_REQUIRE(op, axis < x.shape.rank, "there is no axis %d to copy the size of", axis);
            shape.dims[axis] = x.shape.dims[axis];
        }
    }
    if (!bz_valid_shape(op, shape)) return (bz_view){0};
    brazen_shape asked = shape;
    if (inferred >= 0 && bz_elements(shape)) {
        shape.dims[inferred] = bz_elements(x.shape) / bz_elements(shape);
        asked.dims[inferred] = -1;
    }
    BZ_REQUIRE(op, bz_elements(shape) == bz_elements(x.shape),
               "its input cannot take the shape %s%s", bz_shape_text(asked).text,
               bz_baked_size_advice(op));
    return bz_reshape(op->graph, x, shape);
}

static bz_view flatten(bz_lowering *op) {
    const brazen_shape shape = op->in[0].shape;
    const int64_t given = bz_int_attr(op, "axis", 1);
    const int axis = given == shape.rank ? shape.rank : bz_axis(op, given, shape.rank);
    return bz_reshape(op->graph, op->in[0],
                      BZ_SHAPE(bz_elements_between(shape, 0, axis),
                               bz_elements_between(shape, axis, shape.rank)));
}

static bz_view squeeze(bz_lowering *op) {
    const brazen_shape shape = op->in[0].shape;
    const bz_ints given = bz_ints_input(op, 1);
    unsigned axes = bz_axis_set(op, given, shape.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (given.count == 0 && shape.dims[axis] == 1) axes |= 1U << axis;
        BZ_REQUIRE(op, !(axes >> axis & 1) || shape.dims[axis] == 1,
                   "axis %d does not have size 1%s", axis, bz_baked_size_advice(op));
    }
    return bz_reshape(op->graph, op->in[0], bz_without_axes(shape, axes));
}

static bz_view unsqueeze(bz_lowering *op) {
    const bz_ints given = bz_ints_input(op, 1);
    brazen_shape shape = {.rank = op->in[0].shape.rank + given.count};
    if (!bz_valid_shape(op, shape)) return (bz_view){0};
    const unsigned axes = bz_axis_set(op, given, shape.rank);
    for (int axis = 0, old = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axes >> axis & 1 ? 1 : op->in[0].shape.dims[old++];
    return bz_reshape(op->graph, op->in[0], shape);
}

static bz_view transpose(bz_lowering *op) {
    const int rank = op->in[0].shape.rank;
    const bz_ints order = bz_ints_attr(op, "perm");
    BZ_REQUIRE(op, !order.count || bz_axis_set(op, order, rank) == bz_axes_from(0, rank),
               "'perm' must name each of the %d axes", rank);
    BZ_STOP_IF_FAILED(op);
    int axes[BRAZEN_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        axes[i] = order.count ? bz_axis(op, order.items[i], rank) : rank - 1 - i;
    return bz_transpose(op->graph, op->in[0], axes);
}

static bz_view expand(bz_lowering *op) {
    const bz_view target = bz_filled(op->graph, BRAZEN_BOOL, bz_shape_input(op, 1), 0);
    return bz_broadcast(op->graph, op->in[0], bz_common_shape(op, op->in[0], target));
}

static bz_view tile(bz_lowering *op) {
    const bz_view x = op->in[0];
    const bz_ints repeats = bz_ints_input(op, 1);
    BZ_REQUIRE(op, repeats.count == x.shape.rank, "it needs one count for each axis");
    brazen_shape shape = x.shape;
    bz_walk walk = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        BZ_REQUIRE(
            op,
            repeats.items[axis] >= 0 &&
                !__builtin_mul_overflow(x.shape.dims[axis], repeats.items[axis], &shape.dims[axis]),
            "a count is out of range");
        bz_loop(&walk, repeats.items[axis], 0);
        bz_loop(&walk, x.shape.dims[axis], bz_axis_step(x.shape, axis));
    }
    return bz_walk_view(op->graph, x, &walk, shape);
}

static int64_t block_size(bz_lowering *op) {
    const int64_t block = bz_int_attr(op, "blocksize", 0);
    if (op->in[0].shape.rank != 4) bz_invalid(op, "its input must have rank 4");
    if (block < 1 || block > INT16_MAX) bz_invalid(op, "'blocksize' is out of range");
    return bz_failed(op) ? 1 : block;
}

static bz_view depth_to_space(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int64_t block = block_size(op), *size = op->in[0].shape.dims;
    const int64_t channels = size[1] / (block * block);
    const bool channel_first = bz_choice_attr(op, "mode", "DCR CRD");
    BZ_REQUIRE(op, size[1] % (block * block) == 0, "the block's area does not divide the channels");
    bz_view x =
        bz_reshape(g, op->in[0],
                   channel_first ? BZ_SHAPE(size[0], channels, block, block, size[2], size[3])
                                 : BZ_SHAPE(size[0], block, block, channels, size[2], size[3]));
    x = bz_transpose(g, x, channel_first ? (int[]){0, 1, 4, 2, 5, 3} : (int[]){0, 3, 4, 1, 5, 2});
    return bz_reshape(g, x, BZ_SHAPE(size[0], channels, size[2] * block, size[3] * block));
}

static bz_view space_to_depth(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int64_t block = block_size(op), *size = op->in[0].shape.dims;
    BZ_REQUIRE(op, size[2] % block == 0 && size[3] % block == 0,
               "the block does not divide the height and the width");
    const int64_t height = size[2] / block, width = size[3] / block;
    bz_view x = bz_reshape(g, op->in[0], BZ_SHAPE(size[0], size[1], height, block, width, block));
    x = bz_transpose(g, x, (int[]){0, 3, 5, 1, 2, 4});
    return bz_reshape(g, x, BZ_SHAPE(size[0], size[1] * block * block, height, width));
}

static const bz_source_op ops[] = {
    {"DepthToSpace", 1, 1, BZ_TAKES_ANY, "blocksize mode", depth_to_space},
    {"Expand", 2, 2, BZ_TAKES_ANY, "", expand},
    {"Flatten", 1, 1, BZ_TAKES_ANY, "axis", flatten},
    {"Identity", 1, 1, BZ_TAKES_ANY, "", identity},
    {"Reshape", 2, 2, BZ_TAKES_ANY, "allowzero", reshape},
    {"SpaceToDepth", 1, 1, BZ_TAKES_ANY, "blocksize", space_to_depth},
    {"Squeeze", 1, 2, BZ_TAKES_ANY, "", squeeze},
    {"Tile", 2, 2, BZ_TAKES_ANY, "", tile},
    {"Transpose", 1, 1, BZ_TAKES_ANY, "perm", transpose},
    {"Unsqueeze", 2, 2, BZ_TAKES_ANY, "", unsqueeze},
};
const bz_op_group bz_rearrange_ops = {"Rearranging", ops, BZ_COUNT(ops)};
