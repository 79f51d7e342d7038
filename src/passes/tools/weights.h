// Arithmetic on constants, in FP32. Results are the same at any number of threads.
//
// A matrix is a dense constant of the graph, so one that a rule leaves unused is freed with the
// dead nodes. Its data is NULL once the graph has failed; every function here accepts that.
#pragma once

#include "passes/pass.h"
#include "passes/tools/views.h"

typedef struct {
    bz_view view;
    float *data;
    int64_t rows, columns; // columns are the last axis
} bz_matrix;

bz_matrix bz_new_matrix(bz_graph *graph, brazen_shape shape); // zeroed
bz_matrix bz_load_matrix(bz_graph *graph, bz_view constant);
void bz_read_floats(bz_view constant, float *to);
// In place, by one factor for each column, or for each index of the first axis.
void bz_scale_columns(const bz_matrix *matrix, const float *factors);
void bz_scale_outputs(const bz_matrix *matrix, const float *factors);
// c[m,n] += a[m,k] b[k,n], all dense.
void bz_multiply_add(int64_t m, int64_t k, int64_t n, const float *a, const float *b, float *c);
// sums[i] += row i of `matrix`, times `vector`.
void bz_add_row_products(bz_view matrix, const float *vector, float *sums);
// Whether rounding to `dtype` keeps the matrix's accuracy: nothing overflows, and not everything
// is so small that it would lose bits.
bool bz_survives_rounding(const bz_matrix *matrix, brazen_dtype dtype);
// Whether no number of a float constant is finite and beyond that type's range.
bool bz_constant_fits(const bz_value *constant, brazen_dtype dtype);

// For a Linear or a Conv.
static inline bool bz_has_weights(const bz_node *node) {
    return node->op == &bz_op_linear || node->op == &bz_op_conv;
}
static inline int64_t bz_channels(brazen_shape shape) { return shape.dims[shape.rank - 1]; }
bz_view bz_emit_like(bz_graph *graph, const bz_node *node, bz_view x, bz_view w, bz_view bias);
// Whether a Map that reads one product has a product of another input, and of its own size, to
// join.
bool bz_has_other_host(const bz_node *map, const bz_node *read);
// Like bz_emit of a Linear, but quick on a large constant x. `bias` may be the null view.
bz_view bz_emit_linear(bz_graph *graph, bz_view x, bz_view w, bz_view bias);
// The rows of a Linear's input, or the pixels of a Conv's: the given ones, in the given shape.
bz_view bz_take_rows(bz_graph *graph, bz_view x, const bz_layout *rows, brazen_shape shape);
// x[B,H,W,sy*sx*C] -> [B,H*sy,W*sx,C]
bz_view bz_shuffle_pixels(bz_graph *graph, bz_view x, int64_t sy, int64_t sx);
// The part of such a result that starts at that pixel.
bz_view bz_crop_shuffled(bz_graph *graph, bz_view x, int64_t top, int64_t left, brazen_shape shape);
