// What ONNX's quantised ops and ONNX Runtime's share. Each is said in floats, between a Map that
// dequantises and one that quantises. The pass `levels` then finds the 8-bit products.
#pragma once

#include "graph/ops/algebra.h"

// `scale` and `zero_point` broadcast to `x`, and either may be absent.
bz_view bz_to_levels(bz_lowering *op, bz_view x, bz_view scale, bz_view zero_point,
                     brazen_dtype dtype);
bz_view bz_from_levels(bz_graph *graph, bz_view x, bz_view scale, bz_view zero_point);

// That input as a scalar, or the null view if it is left out.
bz_view bz_one_number(bz_lowering *op, int input);
// A scale or a zero point, made to broadcast to `shape`: one number, or one for each position of
// `axis`.
bz_view bz_broadcast_along(bz_lowering *op, bz_view numbers, brazen_shape shape, int64_t axis);
// The same, or with one number for each `block` positions, unless that is 0.
bz_view bz_broadcast_blocks(bz_lowering *op, bz_view numbers, brazen_shape shape, int64_t axis,
                            int64_t block);

// QuantizeLinear's U8 levels of `x`, with a scale and a zero point that fit its range.
bz_view bz_quantize_dynamically(bz_lowering *op, bz_view x, bz_view *scale, bz_view *zero_point);

// QLinearConv, on an `x` and giving a result that have their channels first.
bz_view bz_quantized_conv(bz_lowering *op, bz_view x);
