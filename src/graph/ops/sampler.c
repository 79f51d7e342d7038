// Each index and each weight is one program from the operands, so that no position in pixels is
// ever stored, where FP16 would be too coarse for it.
#include "graph/ops/sampler.h"

#include "base/bilinear.cuh"

static int call(bz_expr *e, bz_scalar function, int a, int b) {
    return bz_expr_call(e, function, a, b, 0);
}

static int with(bz_expr *e, bz_scalar function, int a, double number) {
    const bool is_float = a >= 0 && e->terms[a].is_float;
    return call(e, function, a,
                is_float ? bz_expr_float(e, number) : bz_expr_integer(e, (int64_t)number));
}

static int reflect(bz_expr *e, int index, int64_t size, bool at_centres) {
    const int64_t period = bz_max(at_centres ? 2 * size - 2 : 2 * size, 1);
    const int mirrored = call(e, BZ_SUB, bz_expr_integer(e, at_centres ? 0 : -1), index);
    const int phase = with(e, BZ_REM, call(e, BZ_MAX, index, mirrored), (double)period);
    return call(e, BZ_MIN, phase, call(e, BZ_SUB, bz_expr_integer(e, period - !at_centres), phase));
}

// Keys' kernel with a = -0.75, on the side of 1 that a tap is known to lie on.
static int cubic_weight(bz_expr *e, int distance, bool inner) {
    static const double inner_terms[] = {1.25, -2.25, 0, 1}, outer_terms[] = {-0.75, 3.75, -6, 3};
    const double *terms = inner ? inner_terms : outer_terms;
    int sum = bz_expr_float(e, terms[0]);
    for (int i = 1; i < 4; i++) sum = with(e, BZ_ADD, call(e, BZ_MUL, sum, distance), terms[i]);
    return sum;
}

typedef struct {
    bz_view index, weight;
} tap;

// The tap `offset` pixels after the one at or before each position.
static tap make_tap(bz_graph *g, const bz_sampler *sampler, const bz_sampled_axis *axis,
                    int offset) {
    bz_expr expr = {0}, *e = &expr;
    const bz_view in[] = {axis->step, axis->scale, axis->start};
    int operands[BZ_COUNT(in)];
    for (int i = 0; i < BZ_COUNT(in); i++) operands[i] = bz_expr_leaf(e, BZ_OPERAND, true, i);
    const bool nearest = sampler->interpolation == BZ_SAMPLE_NEAREST;
    const int position = call(e, BZ_ADD, call(e, BZ_MUL, operands[0], operands[1]), operands[2]);
    const int pixel = with(e, BZ_ADD, call(e, nearest ? BZ_ROUND : BZ_FLOOR, position, 0), offset);
    const int index = call(e, BZ_TO_INTEGER, pixel, 0);
    const int clamped = with(e, BZ_MIN, with(e, BZ_MAX, index, 0), (double)(axis->size - 1));
    const bz_expr shared = expr;

    expr.outputs[0] = sampler->outside == BZ_OUTSIDE_REFLECTION
                          ? reflect(e, index, axis->size, sampler->reflects_at_centres)
                          : clamped;
    tap result = {.index = bz_map(g, e, in, BZ_COUNT(in), BRAZEN_I64)};

    expr = shared;
    const int distance = call(e, BZ_ABS, call(e, BZ_SUB, position, pixel), 0);
    int weight = bz_expr_float(e, 1);
    if (sampler->interpolation == BZ_SAMPLE_LINEAR) weight = call(e, BZ_SUB, weight, distance);
    else if (!nearest) weight = cubic_weight(e, distance, offset == 0 || offset == 1);
    if (sampler->outside == BZ_OUTSIDE_ZEROS) {
        const int inside = call(e, BZ_EQUAL, index, clamped);
        weight = bz_expr_call(e, BZ_SELECT, weight, bz_expr_float(e, 0), inside);
    }
    expr.outputs[0] = weight;
    result.weight = bz_map(g, e, in, BZ_COUNT(in), BRAZEN_F32);
    return result;
}

static bz_view for_each_channel(bz_graph *g, bz_view x, brazen_shape points, int64_t channels) {
    const int64_t count = bz_axis_step(points, 0);
    x = bz_reshape(g, bz_broadcast(g, x, points), BZ_SHAPE(points.dims[0], count, 1));
    return bz_broadcast(g, x, BZ_SHAPE(points.dims[0], count, channels));
}

static bool suits_core_op(const bz_graph *g, const bz_sampler *sampler) {
    return sampler->rank == 2 && sampler->interpolation == BZ_SAMPLE_LINEAR &&
           sampler->outside != BZ_OUTSIDE_REFLECTION && !sampler->image.value &&
           bz_max(sampler->axes[0].size, sampler->axes[1].size) <= BZ_LONGEST_SAMPLED_SIDE &&
           !g->is_for_export && !g->in_double;
}

static bz_view sample_bilinearly(bz_graph *g, bz_view x, const bz_sampler *sampler,
                                 brazen_shape points) {
    const bz_sampled_axis *axes = sampler->axes;
    void *data;
    bz_view in[4];
    in[0] =
        bz_reshape(g, x, BZ_SHAPE(x.shape.dims[0], axes[0].size, axes[1].size, x.shape.dims[2]));
    in[3] = bz_new_constant(g, BRAZEN_F32, BZ_SHAPE(4), &data);
    for (int i = 0; data && i < 2; i++) {
        bz_view given = axes[i].step;
        double scale, start;
        if (!bz_is_uniform(axes[i].scale, &scale) || !bz_is_uniform(axes[i].start, &start)) {
            given = bz_scale_and_shift(g, given, axes[i].scale, axes[i].start);
            scale = 1;
            start = 0;
        }
        bz_store_float(BRAZEN_F32, data, 2 * i, scale);
        bz_store_float(BRAZEN_F32, data, 2 * i + 1, start);
        in[1 + i] = bz_reshape(g, bz_broadcast(g, given, points),
                               BZ_SHAPE(points.dims[0], bz_axis_step(points, 0)));
    }
    const bz_op_params params = {
        .pad_mode = sampler->outside == BZ_OUTSIDE_BORDER ? BZ_PAD_EDGE : BZ_PAD_CONSTANT};
    return data ? bz_emit(g, &bz_op_sample, &params, in, BZ_COUNT(in)) : (bz_view){0};
}

bz_view bz_sample(bz_lowering *op, bz_view x, const bz_sampler *sampler, brazen_shape points) {
    static const int widths[] = {
        [BZ_SAMPLE_LINEAR] = 2, [BZ_SAMPLE_NEAREST] = 1, [BZ_SAMPLE_CUBIC] = 4};
    bz_graph *g = op->graph;
    if (!bz_valid_shape(op, points)) return (bz_view){0};
    BZ_REQUIRE(op, x.shape.dims[1], "it samples an empty image");
    if (suits_core_op(g, sampler)) return sample_bilinearly(g, x, sampler, points);
    const int width = widths[sampler->interpolation];
    tap taps[BZ_MAX_SPATIAL_RANK][4] = {0};
    int corners = 1;
    for (int axis = 0; axis < sampler->rank; axis++) {
        for (int i = 0; i < width; i++)
            taps[axis][i] = make_tap(g, sampler, &sampler->axes[axis], i - (width == 4));
        corners *= width;
    }
    bz_view sum = {0};
    for (int corner = 0; corner < corners; corner++) {
        bz_view index = sampler->image, weight = {0};
        for (int axis = 0, rest = corner; axis < sampler->rank; axis++, rest /= width) {
            const tap *next = &taps[axis][rest % width];
            if (index.value)
                index = bz_with_number(g, BZ_MUL, index, (double)sampler->axes[axis].size);
            index = bz_scale_and_shift(g, next->index, (bz_view){0}, index);
            weight = bz_scale_and_shift(g, next->weight, weight, (bz_view){0});
        }
        const int64_t channels = x.shape.dims[2];
        bz_view pixels = bz_take_along(op, x, for_each_channel(g, index, points, channels), 1);
        // A tap outside reads the edge, where a NaN would come through its weight of zero.
        if (sampler->outside == BZ_OUTSIDE_ZEROS) {
            const bz_view counts = bz_with_number(g, BZ_NOT_EQUAL, weight, 0);
            pixels = bz_keep_where(g, for_each_channel(g, counts, points, channels), pixels, 0);
        }
        sum = bz_scale_and_shift(g, pixels, for_each_channel(g, weight, points, channels), sum);
    }
    return sum;
}
