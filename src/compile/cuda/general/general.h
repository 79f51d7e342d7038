// The tactics that between them run every core op, in any layout and type, with any epilogue.
#pragma once

#include "compile/cuda/candidate.h"

extern const bz_tactic bz_general_map, bz_general_concat, bz_general_pad, bz_general_pool,
    bz_general_resize, bz_general_sample, bz_general_gather, bz_general_roi_align;
extern const bz_tactic bz_general_norm, bz_general_softmax, bz_general_scale_rows,
    bz_general_scatter, bz_general_custom;
extern const bz_tactic bz_general_linear, bz_general_matmul, bz_general_conv, bz_general_attention;
// For very few rows or columns, where they may beat tensor cores.
extern const bz_tactic bz_thin_linear, bz_thin_matmul, bz_thin_conv;
extern const bz_tactic bz_depthwise_conv;

// Whether that last one takes the node. It wants the weights of one tap together.
bool bz_is_depthwise(const bz_node *node);
// Its weights as [taps, channels], or the null view.
bz_view bz_weights_by_tap(const bz_node *node);

// A Linear, MatMul or Conv as kernels/product.cuh sees it.
typedef struct {
    int64_t batches, m, n, k;
    int64_t k_run; // the neighbours along k that are also neighbours in a row of operand 0
} bz_product_sizes;

bz_product_sizes bz_product_sizes_of(const bz_node *node);
// All that product.cuh needs, for runs of `read` along k and of `width` along n.
void bz_write_product(FILE *source, const bz_node *node, int read, int width);
// BATCH, HEADS, QUERIES, KEYS, HEAD_SIZE, VALUE_SIZE, the scales, and HAS_BIAS where there is one.
void bz_define_attention(const bz_kernel_writer *kernel, const bz_node *node);
