// Resize.
#include "graph/ops/resize_table.h"
#include "graph/ops/table.h"

#include <math.h>

#define LONGEST_RESIZED_AXIS (1 << 24)

enum { ROI = 1, SCALES, SIZES };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct {
    bz_resize_method method;
    bz_resized_axis axes[BRAZEN_MAX_RANK];
    int named[BRAZEN_MAX_RANK], named_count; // the axes that the inputs speak of
} resizing;

static void read_attrs(bz_lowering *op, resizing *r) {
    const brazen_shape shape = op->in[0].shape;
    r->method.filter = bz_choice_attr(op, "mode", BZ_FILTER_WORDS);
    r->method.mapping = bz_choice_attr(op, "coordinate_transformation_mode", BZ_MAPPING_WORDS);
    r->method.rounding = bz_choice_attr(op, "nearest_mode", BZ_ROUNDING_WORDS);
    r->method.antialias = bz_flag_attr(op, "antialias", false);
    r->method.exclude_outside = bz_flag_attr(op, "exclude_outside", false);
    r->method.cubic_a = bz_float_attr(op, "cubic_coeff_a", -0.75);
    const bz_ints axes = bz_ints_attr(op, "axes");
    bz_axis_set(op, axes, shape.rank);
    if (bz_failed(op)) return;
    r->named_count = axes.count ? axes.count : shape.rank;
    for (int i = 0; i < r->named_count; i++)
        r->named[i] = axes.count ? bz_axis(op, axes.items[i], shape.rank) : i;
    for (int axis = 0; axis < shape.rank; axis++)
        r->axes[axis] = (bz_resized_axis){shape.dims[axis], shape.dims[axis], 1, 0, 1};
}

static void read_crop(bz_lowering *op, resizing *r) {
    int count;
    const double *roi = bz_floats_input(op, ROI, &count);
    if (count != 2 * r->named_count) bz_invalid(op, "'roi' needs %d numbers", 2 * r->named_count);
    for (int i = 0; i < r->named_count && !bz_failed(op); i++) {
        r->axes[r->named[i]].crop_start = roi[i];
        r->axes[r->named[i]].crop_end = roi[r->named_count + i];
    }
}

static void set_size(bz_lowering *op, bz_resized_axis *axis, double scale, double size) {
    if (scale == 1 && size == (double)axis->in) return;
    if (scale > 0 && size >= 1 && size <= LONGEST_RESIZED_AXIS &&
        axis->in <= LONGEST_RESIZED_AXIS) {
        axis->scale = scale;
        axis->out = (int64_t)size;
    } else {
        bz_invalid(op, "it cannot resize %" PRId64 " to %g", axis->in, size);
    }
}

// PyTorch computes with a scale in double precision, but its exporters write it in FP32. People
// give short decimals and ratios of sizes, so the simplest fraction that rounds to it is taken.
static double fraction_behind(float scale) {
    enum { LARGEST_DENOMINATOR = 2000 };
    for (int denominator = 1; denominator <= LARGEST_DENOMINATOR; denominator++) {
        const double fraction = rint((double)scale * denominator) / denominator;
        if ((float)fraction == scale) return fraction;
    }
    return scale;
}

static void read_scales(bz_lowering *op, resizing *r) {
    int count;
    const double *scales = bz_floats_input(op, SCALES, &count);
    if (count != r->named_count)
        bz_invalid(op, "'scales' or 'sizes' needs %d numbers", r->named_count);
    if (r->method.mapping == BZ_CROP_AND_RESIZE)
        bz_unsupported(op, "tf_crop_and_resize needs 'sizes': with 'scales', ONNX's text and its "
                           "runtimes disagree on the result's shape");
    for (int i = 0; i < count && !bz_failed(op); i++) {
        bz_resized_axis *axis = &r->axes[r->named[i]];
        const bool is_double = op->in_types[SCALES] == BRAZEN_F64;
        const bool was_double = !is_double && r->method.rounding == BZ_PYTORCH_FLOOR;
        const double scale = was_double ? fraction_behind((float)scales[i]) : scales[i];
        // ONNX multiplies in FP32, so that 0.7 of 10 is 7 although its 0.7 is a little less.
        const double size =
            is_double || was_double ? scale * (double)axis->in : (float)scale * (float)axis->in;
        set_size(op, axis, scale, floor(size));
        if (r->method.mapping == BZ_ALIGN_CORNERS && size != floor(size))
            bz_unsupported(op,
                           "align_corners with a scale that gives the size %g is ambiguous: ONNX "
                           "aligns to that fraction and PyTorch to the whole pixels; export "
                           "with a size in place of the scale",
                           size);
    }
}

static void read_sizes(bz_lowering *op, resizing *r) {
    const bz_ints sizes = bz_ints_input(op, SIZES);
    const int policy =
        bz_choice_attr(op, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    if (sizes.count != r->named_count) bz_invalid(op, "'sizes' needs %d numbers", r->named_count);
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < sizes.count && !bz_failed(op); i++) {
        bz_resized_axis *axis = &r->axes[r->named[i]];
        const double size = (double)sizes.items[i];
        const double scale = sizes.items[i] == axis->in ? 1 : size / (double)axis->in;
        if (policy == STRETCH) set_size(op, axis, scale, size);
        common = policy == NOT_LARGER ? fmin(common, scale) : fmax(common, scale);
    }
    for (int i = 0; policy != STRETCH && i < sizes.count && !bz_failed(op); i++) {
        bz_resized_axis *axis = &r->axes[r->named[i]];
        set_size(op, axis, common, floor(common * (double)axis->in + 0.5));
    }
}

static bz_resize_table identity_table(bz_graph *g, int64_t size) {
    return bz_make_resize_table(g, &(bz_resize_method){0}, &(bz_resized_axis){size, size, 1, 0, 1});
}

// Resizes axis `last` and the one before it, if there is one. `tables` has one for each axis.
static bz_view resize_plane(bz_graph *g, bz_view x, int last, const bz_resize_table *tables) {
    const int first = last ? last - 1 : 0;
    const int64_t height = last ? x.shape.dims[first] : 1;
    const bz_resize_table rows =
        last && !tables[first].is_identity ? tables[first] : identity_table(g, height);
    const bz_resize_table columns = tables[last];
    const brazen_shape planes = BZ_SHAPE(bz_elements_between(x.shape, 0, first), height,
                                         x.shape.dims[last], bz_axis_step(x.shape, last));
    const bz_view in[] = {bz_reshape(g, x, planes), rows.indices, rows.weights, columns.indices,
                          columns.weights};
    brazen_shape shape = x.shape;
    shape.dims[first] = rows.indices.shape.dims[0];
    shape.dims[last] = columns.indices.shape.dims[0];
    return bz_reshape(g, bz_emit(g, &bz_op_resize, &(bz_op_params){0}, in, BZ_COUNT(in)), shape);
}

// Works in memory order, so channels-first goes as [B*C,H,W,1] and channels-last as [B,H,W,C].
static bz_view resize_floats(bz_graph *g, bz_view x, const bz_resize_table *tables) {
    const int rank = x.shape.rank;
    int order[BRAZEN_MAX_RANK] = {0}, back[BRAZEN_MAX_RANK] = {0};
    bz_resize_table in_order[BRAZEN_MAX_RANK] = {0};
    const bool channels_last = rank > 2 && bz_is_channels_last(x);
    for (int i = 0; i < rank; i++) {
        order[i] = !channels_last || i == 0 ? i : i == rank - 1 ? 1 : i + 1;
        back[order[i]] = i;
        in_order[i] = tables[order[i]];
    }
    x = bz_transpose(g, x, order);
    for (int axis = rank - 1; axis >= 0; axis -= in_order[axis].is_identity ? 1 : 2)
        if (!in_order[axis].is_identity) x = resize_plane(g, x, axis, in_order);
    return bz_transpose(g, x, back);
}

static bz_view resize_integers(bz_lowering *op, bz_view x, const bz_resize_table *tables) {
    bz_graph *g = op->graph;
    // Floats hold bytes exactly, and are resized much faster than anything is gathered.
    const bool is_quantized = bz_holds_levels(x) && !g->is_for_export;
    for (int axis = 0; axis < x.shape.rank; axis++) {
        if (tables[axis].is_identity) continue;
        if (tables[axis].indices.shape.dims[1] > 1)
            return bz_unsupported(op, "integers can be resized only with mode='nearest'");
        if (!is_quantized) x = bz_take(op, x, bz_along_axis(g, tables[axis].indices, 0, 1), axis);
    }
    if (!is_quantized) return x;
    return bz_cast(g, resize_floats(g, bz_cast(g, x, BRAZEN_F32), tables), bz_type_of(x));
}

static bz_view blank_outside(bz_lowering *op, bz_view y, const resizing *r) {
    bz_graph *g = op->graph;
    const double blank = bz_float_attr(op, "extrapolation_value", 0);
    for (int i = 0; i < r->named_count; i++) {
        const bz_resized_axis *axis = &r->axes[r->named[i]];
        void *data;
        const bz_view inside = bz_new_constant(g, BRAZEN_BOOL, BZ_SHAPE(axis->out), &data);
        bool all_inside = true;
        for (int64_t out = 0; data && out < axis->out; out++) {
            const double x = bz_source_position(&r->method, axis, out);
            all_inside &= ((bool *)data)[out] = x >= 0 && x <= (double)(axis->in - 1);
        }
        if (!all_inside)
            y = bz_keep_where(g, bz_along_axis(g, inside, r->named[i], y.shape.rank), y, blank);
    }
    return y;
}

// A graph that was traced at W x H and is given H x W has the same number of patches, so nothing
// fails. It shows where an inner map is resized to the traced size, which turns it on its side.
static void refuse_traced_size(bz_lowering *op, const resizing *r) {
    if (!op->sizes_may_vary || op->in[0].shape.rank != 4 || bz_is_constant(op->in[0])) return;
    const bz_resized_axis *down = &r->axes[2], *across = &r->axes[3];
    if ((double)(down->in - across->in) * (double)(down->out - across->out) >= 0) return;
    for (int i = 0; i < op->graph->inputs.count; i++) {
        const brazen_shape given = op->graph->inputs.items[i].view.shape;
        if (given.rank == 4 && given.dims[2] == across->out && given.dims[3] == down->out &&
            given.dims[2] > down->in)
            bz_invalid(op,
                       "it resizes to the size %" PRId64 "x%" PRId64
                       ", which is the input's with height and width swapped%s",
                       down->out, across->out, bz_baked_size_advice(op));
    }
}

static bz_view resize(bz_lowering *op) {
    const bz_view x = op->in[0];
    resizing r = {0};
    read_attrs(op, &r);
    const bool crops = r.method.mapping == BZ_CROP_AND_RESIZE;
    const bool has_sizes = op->in[SIZES].value && bz_elements(op->in[SIZES].shape);
    BZ_REQUIRE(op, !has_sizes || !op->in[SCALES].value || !bz_elements(op->in[SCALES].shape),
               "it takes 'scales' or 'sizes', not both");
    BZ_REQUIRE(op, bz_elements(x.shape), "its input is empty");
    if (crops) read_crop(op, &r);
    if (has_sizes) read_sizes(op, &r);
    else read_scales(op, &r);
    refuse_traced_size(op, &r);
    BZ_STOP_IF_FAILED(op);

    bz_resize_table tables[BRAZEN_MAX_RANK] = {0};
    for (int i = 0; i < x.shape.rank; i++) {
        const bz_resized_axis *axis = &r.axes[i];
        const bool unchanged = axis->scale == 1 && axis->crop_start == 0 && axis->crop_end == 1;
        tables[i] = unchanged ? (bz_resize_table){.is_identity = true}
                              : bz_make_resize_table(op->graph, &r.method, axis);
    }
    const bz_view y =
        bz_holds_floats(x) ? resize_floats(op->graph, x, tables) : resize_integers(op, x, tables);
    return crops ? blank_outside(op, y, &r) : y;
}

static const bz_source_op ops[] = {
    {"Resize", 1, 4, BZ_TAKES_ANY,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     resize, 0,
     "Integers by `nearest` only. `tf_crop_and_resize` needs `sizes`, as does `align_corners` "
     "where `scales` would give a fractional size. Beyond ONNX: `mode=area` is adaptive average "
     "pooling, and FP64 `scales` give PyTorch's sizes"},
};
const bz_op_group bz_resize_ops = {"Resizing and sampling", ops, BZ_COUNT(ops)};
