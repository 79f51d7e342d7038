// Slicing, splitting, joining and padding.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#include <math.h>

// The axes that `count` numbers speak of: the first ones unless they are named.
static bool read_axes(bz_lowering *op, bz_ints named, int count, int *axes) {
    const int rank = op->in[0].shape.rank;
    bz_axis_set(op, named, rank);
    if (count > rank || (named.count && named.count != count))
        bz_invalid(op, "its lists do not have one number for each axis");
    for (int i = 0; i < count && !bz_failed(op); i++)
        axes[i] = named.count ? bz_axis(op, named.items[i], rank) : i;
    return !bz_failed(op);
}

static bz_view slice_range(bz_graph *g, bz_view x, int axis, int64_t start, int64_t end,
                           int64_t step) {
    const int64_t size = x.shape.dims[axis];
    const bool backwards = step < 0;
    step = bz_min(bz_max(step, -size - 1), size + 1);
    start = bz_min(bz_max(start < 0 ? start + size : start, 0), size - backwards);
    end = bz_min(bz_max(end < 0 ? end + size : end, -backwards), size - backwards);
    const int64_t span = bz_max(backwards ? start - end : end - start, 0);
    const int64_t count = bz_ceil_div(span, backwards ? -step : step);
    return bz_slice(g, x, axis, count ? start : 0, count, count > 1 ? step : 1);
}

static bz_view slice(bz_lowering *op) {
    const bz_ints starts = bz_ints_input(op, 1), ends = bz_ints_input(op, 2),
                  steps = bz_ints_input(op, 4);
    int axes[BRAZEN_MAX_RANK] = {0};
    read_axes(op, bz_ints_input(op, 3), starts.count, axes);
    BZ_REQUIRE(op, ends.count == starts.count && (!steps.count || steps.count == starts.count),
               "its lists differ in length");
    bz_view x = op->in[0];
    for (int i = 0; i < starts.count; i++) {
        const int64_t step = steps.count ? steps.items[i] : 1;
        BZ_REQUIRE(op, step != 0, "a step is 0");
        x = slice_range(op->graph, x, axes[i], starts.items[i], ends.items[i], step);
    }
    return x;
}

static bz_view split(bz_lowering *op) {
    const bz_view x = op->in[0];
    const int axis = bz_axis_attr(op, "axis", 0, x.shape.rank), parts = op->out_count;
    const bz_ints sizes = bz_ints_input(op, 1);
    BZ_REQUIRE(op,
               bz_int_attr(op, "num_outputs", parts) == parts &&
                   (!sizes.count || sizes.count == parts),
               "it has %d outputs, but asks for another number", parts);
    const int64_t total = x.shape.dims[axis];
    int64_t start = 0;
    int done = 0;
    for (; done < parts; done++) {
        const int64_t size =
            sizes.count ? sizes.items[done] : bz_min(bz_ceil_div(total, parts), total - start);
        if (size < 0 || size > total - start) break;
        op->out[done] = bz_slice(op->graph, x, axis, size ? start : 0, size, 1);
        start += size;
    }
    BZ_REQUIRE(op, done == parts && start == total, "its sizes do not add up to %" PRId64 "%s",
               total, bz_baked_size_advice(op));
    return op->out[0];
}

static bz_view concat(bz_lowering *op) {
    const bz_view first = op->in[0];
    BZ_REQUIRE(op, bz_has_attr(op, "axis"), "the attribute 'axis' is missing");
    const int axis = bz_axis_attr(op, "axis", 0, first.shape.rank);
    const brazen_shape others = bz_without_axes(first.shape, 1U << axis);
    brazen_shape shape = first.shape;
    shape.dims[axis] = 0;
    int count = 0;
    for (int i = 0; i < op->in_count; i++) {
        const bz_view part = op->in[i];
        BZ_REQUIRE(op,
                   part.shape.rank == shape.rank &&
                       bz_same_shape(bz_without_axes(part.shape, 1U << axis), others),
                   "its inputs differ in size off axis %d%s", axis,
                   bz_is_constant(part) || bz_is_constant(first) ? bz_baked_size_advice(op) : "");
        shape.dims[axis] += part.shape.dims[axis];
        if (bz_elements(part.shape)) op->in[count++] = part;
    }
    if (count == 0) return bz_filled(op->graph, bz_type_of(first), shape, 0);
    return count == 1 ? op->in[0] : bz_concat(op->graph, op->in, count, axis);
}

// Pads with the third input. The core op's fill is a constant that a double holds exactly.
static bz_view pad_with_fill(bz_lowering *op, bz_view x, const int64_t *before,
                             const int64_t *after) {
    bz_graph *g = op->graph;
    const bz_view fill = op->in[2];
    double number = 0;
    if (!fill.value || bz_elements(fill.shape) == 0 ||
        (bz_is_uniform(fill, &number) && (bz_holds_floats(x) || fabs(number) < 0x1p53)))
        return bz_pad(g, x, before, after, BZ_PAD_CONSTANT, number);
    BZ_REQUIRE(op, bz_elements(fill.shape) == 1, "it must pad with one number");
    const bz_view inside =
        bz_pad(g, bz_filled(g, BRAZEN_BOOL, x.shape, 1), before, after, BZ_PAD_CONSTANT, 0);
    return bz_select(g, inside, bz_pad(g, x, before, after, BZ_PAD_CONSTANT, 0),
                     bz_reshape(g, fill, (brazen_shape){0}));
}

static bz_view pad(bz_lowering *op) {
    bz_graph *g = op->graph;
    bz_view x = op->in[0];
    const bz_pad_mode mode = bz_choice_attr(op, "mode", "constant edge reflect wrap");
    const bz_ints pads = bz_ints_input(op, 1), named = bz_ints_input(op, 3);
    const int count = named.count ? named.count : x.shape.rank;
    int axes[BRAZEN_MAX_RANK] = {0};
    read_axes(op, named, count, axes);
    BZ_REQUIRE(op, pads.count == 2 * count, "'pads' needs %d numbers", 2 * count);
    int64_t before[BRAZEN_MAX_RANK] = {0}, after[BRAZEN_MAX_RANK] = {0};
    bool grows = false;
    for (int i = 0; i < count; i++) {
        const int64_t size = x.shape.dims[axes[i]], first = pads.items[i],
                      last = pads.items[count + i];
        BZ_REQUIRE(op,
                   bz_min(first, last) >= -size && bz_max(first, last) <= BZ_MAX_ELEMENTS &&
                       first + last >= -size,
                   "'pads' is out of range on axis %d", axes[i]);
        x = bz_pad_axis(g, x, axes[i], bz_min(first, 0), bz_min(last, 0), 0);
        before[axes[i]] = bz_max(first, 0);
        after[axes[i]] = bz_max(last, 0);
        grows |= first > 0 || last > 0;
    }
    if (!grows) return x;
    if (mode == BZ_PAD_CONSTANT) return pad_with_fill(op, x, before, after);
    BZ_REQUIRE(op, bz_elements(x.shape), "an empty input has nothing to repeat");
    return bz_pad(g, x, before, after, mode, 0);
}

static bz_view center_crop_pad(bz_lowering *op) {
    bz_view x = op->in[0];
    const brazen_shape sizes = bz_shape_input(op, 1);
    int axes[BRAZEN_MAX_RANK] = {0};
    if (!read_axes(op, bz_ints_attr(op, "axes"), sizes.rank, axes)) return (bz_view){0};
    for (int i = 0; i < sizes.rank; i++) {
        const int64_t growth = sizes.dims[i] - x.shape.dims[axes[i]];
        x = bz_pad_axis(op->graph, x, axes[i], growth / 2, growth - growth / 2, 0);
    }
    return x;
}

static const bz_source_op ops[] = {
    {"CenterCropPad", 2, 2, BZ_TAKES_ANY, "axes", center_crop_pad},
    {"Concat", 1, BZ_MANY, BZ_TAKES_ANY, "axis", concat},
    {"Pad", 2, 4, BZ_TAKES_ANY, "mode", pad},
    {"Slice", 3, 5, BZ_TAKES_ANY, "", slice},
    {"Split", 1, 2, BZ_TAKES_ANY, "axis num_outputs", split},
};
const bz_op_group bz_cut_and_join_ops = {"Cutting and joining", ops, BZ_COUNT(ops)};
