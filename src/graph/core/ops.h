// The core ops. Each line gives the main operands, the result and the parameters that are used.
// Float results are F32; other results have the first operand's type unless one is named.
// Map, MatMul and the ops from Reduce to Pad may be `in_double`, and their floats are then F64. No
// pass rewrites such a node. The others are written in terms of those (decompose.c).
// An index that is negative counts from the end, and one still out of range is clamped: source ops
// put bz_guard before the indices that a model gives them.
#pragma once

#include "base/custom_ops.h"
#include "base/number.h"
#include "graph/core/graph.h"

// What reference functions work on: dense, and widened to the 64 bits of its kind. Operands are
// copies that a function may overwrite, and its result starts as zeros.
struct bz_array {
    brazen_shape shape;
    bool is_float;
    bz_scalar_value *elements;
};

// No main operands and no result of its own: the epilogue is all of it.
extern const bz_op bz_op_map;

// Linear and Conv may multiply levels: x of I8 or U8 with w of I8, or both of F8. They then have a
// fourth operand, the F32 constant scales[N], and give `sum * scales[n] + bias[n]`. Integer sums
// are exact, Conv's padding reads the level `fill`, and neither op has a prologue. For a CPU, w may
// also be I16, from -255 to 255: bytes less a zero point.
//
// x[M,K], w[N,K], bias[N] -> [M,N]. w and bias are constants. normalize_input, epsilon.
extern const bz_op bz_op_linear;
// a[B,M,K], b[B,N,K] -> [B,M,N], of floats or integers. For a CPU, a and b may be levels of I8 or
// U8, with the constants bias[N], scales[N] and zero_points[2]: each side is taken less its zero
// point.
extern const bz_op bz_op_matmul;
// x[B,H,W,C], w[O,kh,kw,C/groups], bias[O] -> [B,OH,OW,O].
// window, groups, pad_mode (CONSTANT, which is zeros, or EDGE), relu_input, skips_zero_weights.
extern const bz_op bz_op_conv;
// q[B,H,Q,D], k[B,H,K,D], v[B,H,K,E] and optionally bias[B,H,Q,K] -> [B,Q,H,E]:
// softmax(scale * q k^T + bias) v. A row whose scores are all -infinity gives zeros. bias_masks.
extern const bz_op bz_op_attention;

// x[R,N] -> [R,N]: each row, less its mean if `centred`, over sqrt(its mean square + epsilon).
extern const bz_op bz_op_norm;
// x[R,N] -> [R,N].
extern const bz_op bz_op_softmax;
// x[R,N], means[N], factors[N] -> [R, N + BZ_EXPONENT_COLUMNS]: each row of (x - means) * factors
// over 2^(e / BZ_EXPONENT_STEPS), and then copies of e, which is bz_row_exponent of the row's peak.
// So one I8 value holds both the levels and their scales. normalize_input, centred, epsilon.
extern const bz_op bz_op_scale_rows;

// x[B,H,W,C] -> [B,OH,OW,C]. window, combine (MAX or MEAN), counts_padding. `pad_before[0..1]` of
// the parameters are unused, and `pad_after[0..1]` are further padding that never counts.
extern const bz_op bz_op_pool;
// x[B,H,W,C], rows[OH,S] (I32), row_weights[OH,S], columns[OW,T] (I32), column_weights[OW,T]
// -> [B,OH,OW,C]: the weighted sum of S x T pixels. The tables are dense constants, with every
// index in range, and hold all that differs between kinds of resizing.
extern const bz_op bz_op_resize;
// x[B,H,W,C], rows[B,P], columns[B,P], frame[4] -> [B,P,C]: bilinear samples. The frame is a
// constant: the scale and the shift that make pixels of the rows, then of the columns. pad_mode
// (CONSTANT, which is zeros, or EDGE).
extern const bz_op bz_op_sample;

// x[A,N,C] -> [A,C]. combine; ARGMAX and ARGMIN give I64.
extern const bz_op bz_op_reduce;
// x[A,N,C] -> [A,N,C], inclusive. combine (SUM or PRODUCT).
extern const bz_op bz_op_scan;
// x[R,N] -> [R,count] (I64): where the largest (combine MAX) or smallest (MIN) are, best first,
// with equals in their own order.
extern const bz_op bz_op_top;
// x[A,N,C], indices[A,M,C] -> [A,M,C]: x[a, indices[a,m,c], c].
extern const bz_op bz_op_gather;
// x[A,N,C], indices[A,M,C], updates[A,M,C] -> [A,N,C], applied in the order of m. combine.
extern const bz_op bz_op_scatter;
// Any number of x[A,N_i,C] -> [A, sum of N_i, C].
extern const bz_op bz_op_concat;
// x of any rank -> that rank. pad_before, pad_after (none negative), pad_mode, fill.
extern const bz_op bz_op_pad;

// truths[R,N] -> [R,N] (I64): the places of those that hold, in order, and then zeros.
extern const bz_op bz_op_compact;
// boxes[B,N,4], scores[B,C,N], limits[2] -> [B,C,count] (I64): the boxes that greedy non-maximum
// suppression keeps, best first, and then -1. A box is its lowest corner and then its highest. The
// limits are the IoU above which a box suppresses another, and the score that one must exceed.
extern const bz_op bz_op_nms;
// x[B,H,W,C], boxes[R,4], images[R] -> [R,window.size,C]: the mean of bilinear samples in each bin.
// A box is its top, left, height and width. A bin has `count` samples a side, or with 0 about one
// for each pixel.
extern const bz_op bz_op_roi_align;

// A constant bz_custom_node as U8, then the inputs -> [N] (F32): a plugin's outputs, joined.
extern const bz_op bz_op_custom;
brazen_status bz_custom_call_of(const bz_view *in, int count, bz_custom_call *c, brazen_error *err);

// ---- Shorthands that take any rank, and keep the operands' order in memory ----

bz_view bz_concat(bz_graph *graph, const bz_view *in, int count, int axis);
bz_view bz_pad(bz_graph *graph, bz_view x, const int64_t *before, const int64_t *after,
               bz_pad_mode mode, double fill);
// Bit i of `axes` reduces axis i, which stays in the shape with size 1.
bz_view bz_reduce(bz_graph *graph, bz_view x, unsigned axes, bz_combine combine);
bz_view bz_norm(bz_graph *graph, bz_view x, unsigned axes, bool centred, double epsilon);
bz_view bz_softmax(bz_graph *graph, bz_view x, unsigned axes);
// x[...,K], w[N,K], bias[N] or the null view -> [...,N].
bz_view bz_linear(bz_graph *graph, bz_view x, bz_view w, bz_view bias);

// ---- The reference interpreter ----

// Runs one node. `buffers` holds each value's memory by id; constants need none there.
brazen_status bz_interpret_node(const bz_node *node, void *const *buffers, brazen_error *err);
// Runs a graph on dense host tensors, given in the order of its ports.
brazen_status bz_interpret(const bz_graph *graph, const brazen_tensor *inputs,
                           const brazen_tensor *outputs, brazen_error *err);

// These accept the null view.
static inline brazen_dtype bz_type_of(bz_view x) { return x.value ? x.value->dtype : BRAZEN_F32; }
static inline bool bz_holds_floats(bz_view x) { return bz_is_float(bz_type_of(x)); }
static inline bool bz_holds_levels(bz_view x) { return bz_is_level_type(bz_type_of(x)); }
// Whether an epilogue may read the operand as that kind of number.
static inline bool bz_can_read_as(bz_view x, bool floats) {
    return floats == bz_holds_floats(x) || (floats && bz_holds_levels(x));
}
static inline bool bz_multiplies_levels(const bz_node *node) {
    if (node->op == &bz_op_matmul) return node->main_count == 5;
    return (node->op == &bz_op_linear || node->op == &bz_op_conv) && node->main_count == 4;
}
