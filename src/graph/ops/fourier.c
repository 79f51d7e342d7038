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
    return bz_reshape(g, bz_matmul(op, x, bz_move_axis(g, matrix, 0, 1)), shape);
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
