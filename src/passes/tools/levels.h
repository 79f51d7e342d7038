// Building blocks of 8-bit graphs, for calibrated scales and for a file's own.
// All add their nodes at the graph's cursor.
#pragma once

#include "passes/pass.h"

// A Map to the levels of `x`, which fusion moves into x's producer. `factors` is the null view, or
// broadcasts to x and multiplies it first.
bz_view bz_quantize(bz_graph *graph, bz_view x, bz_view factors, bz_coding coding);
// The term for the numbers that the levels in the float term `levels` stand for.
int bz_dequantized_term(bz_expr *expr, int levels, bz_coding coding);
// Once the floats are no longer stored, comparisons find their names on the levels.
void bz_move_marks_to_levels(bz_graph *graph, const bz_value *floats, bz_value *levels,
                             bz_coding coding);

// Weights are `levels * scales`, with one scale for each index of the first axis.
typedef struct {
    bz_view levels; // a dense constant of I8 or F8, or for a CPU of I16
    bz_view scales; // a constant [N]
} bz_level_weights;

// Rounds float weights for inputs of that type.
bz_level_weights bz_quantize_weights(bz_graph *graph, bz_view weights, brazen_dtype input);

// The result of a Linear or a Conv like `product`, with its bias, on the levels `x`, which have the
// shape of its first operand. The zero point goes into the bias and the padding.
bz_view bz_multiply_levels(bz_graph *graph, const bz_node *product, bz_view x, bz_coding coding,
                           bz_level_weights weights, const bz_target *target);
bool bz_pads_with_constant(const bz_node *product);
