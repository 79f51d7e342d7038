// Fourier transforms, as products with a constant matrix. That suits the sides of images and the
// frames of sounds, which are short.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#include <math.h>

#define LONGEST_TRANSFORM 4096

typedef struct {
    int64_t length;
    bool is_inverse, is_one_sided;
} transform;

static bz_view one_unless(bz_graph *g, bz_view condition) {
    return bz_select(g, condition, bz_float_constant(g, 0), bz_float_constant(g, 1));
}

// The slow way, for FP64: sums the finite terms, and counts the infinite ones of each sign. NaN
// counts as both.
static bz_view multiply_around_holes(bz_lowering *op, bz_view rows, bz_view matrix) {
    bz_graph *g = op->graph;
    const bz_view factors = bz_move_axis(g, matrix, 0, 1), negated = bz_unary(g, BZ_NEG, factors);
    const bz_view takes[] = {bz_unary(g, BZ_RELU, factors), bz_unary(g, BZ_RELU, negated)};
    const bz_view holes[] = {
        one_unless(g, bz_with_number(g, BZ_LESS, rows, INFINITY)),
        one_unless(g, bz_with_number(g, BZ_LESS, bz_unary(g, BZ_NEG, rows), INFINITY))};
    const bz_view is_finite = bz_with_number(g, BZ_LESS, bz_unary(g, BZ_ABS, rows), INFINITY);
    bz_view sums = bz_matmul(op, bz_keep_where(g, is_finite, rows, 0), factors);
    for (int is_negative = 0; is_negative < 2; is_negative++) {
        const bz_view met = bz_binary(g, BZ_ADD, bz_matmul(op, holes[0], takes[is_negative]),
                                      bz_matmul(op, holes[1], takes[!is_negative]));
        const bz_view with_infinity =
            bz_with_number(g, is_negative ? BZ_SUB : BZ_ADD, sums, INFINITY);
        sums = bz_select(g, bz_with_number(g, BZ_EQUAL, met, 0), sums, with_infinity);
    }
    return sums;
}

// rows[...,K], matrix[N,K]. A zero of the matrix stands for no term, as in a fast transform: a NaN
// in a real signal does not reach the imaginary part of its sum.
static bz_view multiply(bz_lowering *op, bz_view rows, bz_view matrix) {
    bz_graph *g = op->graph;
    if (!matrix.value || !bz_elements(rows.shape) || g->in_double)
        return multiply_around_holes(op, rows, matrix);
    const int64_t n = matrix.shape.dims[0], k = matrix.shape.dims[1];
    const bz_op_params params = {
        .window = {{1, 1}, {1, 1}, {1, 1}}, .groups = 1, .skips_zero_weights = true};
    const bz_view in[] = {bz_reshape(g, rows, BZ_SHAPE(1, 1, bz_elements(rows.shape) / k, k)),
                          bz_reshape(g, matrix, BZ_SHAPE(n, 1, 1, k)),
                          bz_filled(g, BRAZEN_F32, BZ_SHAPE(n), 0)};
    return bz_emit(g, &bz_op_conv, &params, in, BZ_COUNT(in));
}

// x[...,N,1 or 2] -> [...,bins,2], or to [...,length,1] from the one-sided bins of a real signal.
// What is missing of `length` counts as zeros.
static bz_view apply(bz_lowering *op, bz_view x, transform t) {
    bz_graph *g = op->graph;
    BZ_STOP_IF_FAILED(op);
    const int rank = x.shape.rank;
    const int64_t given = x.shape.dims[rank - 2], parts = x.shape.dims[rank - 1];
    BZ_REQUIRE(op, (parts == 1 || parts == 2) && t.length > 0,
               "it needs a positive length, and a last axis of 1 (real) or 2 (complex)");
    if (t.length > LONGEST_TRANSFORM)
        return bz_unsupported(op, "a length over %d is not supported", LONGEST_TRANSFORM);
    const bool gives_reals = t.is_inverse && t.is_one_sided;
    const int64_t half = t.length / 2 + 1, taken = bz_min(given, gives_reals ? half : t.length);
    const brazen_shape result =
        BZ_SHAPE(t.is_one_sided && !t.is_inverse ? half : t.length, gives_reals ? 1 : 2);
    void *data;
    const bz_view matrix =
        bz_new_constant(g, bz_float_type(g), BZ_SHAPE(bz_elements(result), taken * parts), &data);
    for (int64_t row = 0; data && row < bz_elements(result); row++) {
        for (int64_t column = 0; column < taken * parts; column++) {
            const int64_t n = column / parts, turns = row / result.dims[1] * n % t.length;
            // A quarter turn back gives an imaginary part, and one forward takes one.
            const int64_t quarters = (t.is_inverse ? 4 : -4) * turns +
                                     (column % parts - row % result.dims[1]) * t.length;
            const bool is_zero = quarters % t.length == 0 && quarters / t.length % 2;
            const bool has_mirror = gives_reals && n > 0 && 2 * n != t.length;
            const double scale = t.is_inverse ? (1.0 + has_mirror) / (double)t.length : 1;
            const double cosine = is_zero ? 0 : cos(M_PI_2 * (double)quarters / (double)t.length);
            bz_store_float(bz_float_type(g), data, row * taken * parts + column, scale * cosine);
        }
    }
    const brazen_shape rows = bz_splice_shape(op, x.shape, rank - 2, rank, BZ_SHAPE(taken * parts));
    const brazen_shape shape = bz_splice_shape(op, x.shape, rank - 2, rank, result);
    x = bz_reshape(g, bz_slice(g, x, rank - 2, 0, taken, 1), rows);
    return bz_reshape(g, multiply(op, x, matrix), shape);
}

static bz_view dft(bz_lowering *op) {
    const bz_view x = op->in[0];
    const int rank = x.shape.rank, axis = bz_axis(op, bz_int_input(op, 2, -2), rank);
    BZ_REQUIRE(op, axis < rank - 1, "the last axis holds the real and imaginary parts");
    transform t = {x.shape.dims[axis], bz_flag_attr(op, "inverse", false),
                   bz_flag_attr(op, "onesided", false)};
    t.length = bz_int_input(op, 1, t.is_inverse && t.is_one_sided ? 2 * (t.length - 1) : t.length);
    const bz_view y = apply(op, bz_move_axis(op->graph, x, axis, rank - 2), t);
    BZ_STOP_IF_FAILED(op);
    return bz_move_axis(op->graph, y, rank - 2, axis);
}

static bz_view short_time_dft(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], window = op->in[2];
    const int64_t *size = x.shape.dims, step = bz_int_input(op, 1, 0);
    const int64_t length = bz_int_input(op, 3, window.value ? bz_elements(window.shape) : size[1]);
    BZ_REQUIRE(op,
               x.shape.rank == 3 && step > 0 && length > 0 && length <= size[1] &&
                   (!window.value || bz_elements(window.shape) == length),
               "its signal, step, window and length do not fit together");
    const brazen_shape shape = BZ_SHAPE(size[0], (size[1] - length) / step + 1, length, size[2]);
    bz_walk walk = {0};
    bz_loop(&walk, size[0], size[1] * size[2]);
    bz_loop(&walk, shape.dims[1], bz_min(step, size[1]) * size[2]);
    bz_loop(&walk, length * size[2], 1);
    const bz_view frames = bz_scale_and_shift(g, bz_walk_view(g, x, &walk, shape),
                                              bz_along_axis(g, window, 2, 4), (bz_view){0});
    return apply(op, frames, (transform){length, false, bz_flag_attr(op, "onesided", true)});
}

static const bz_source_op ops[] = {
    {"DFT", 1, 3, BZ_TAKES_FLOATS, "inverse onesided", dft, 0,
     "A matrix product, up to a length of 4096"},
    {"STFT", 2, 4, BZ_TAKES_FLOATS, "onesided", short_time_dft, 0, "As DFT"},
};
const bz_op_group bz_fourier_ops = {"Fourier transforms", ops, BZ_COUNT(ops)};
