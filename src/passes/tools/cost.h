// Estimates in microseconds, for choosing between forms of the same arithmetic. They need only
// rank forms that differ clearly. Sizes are in elements, taken to be of the plan's precision.
#pragma once

#include "passes/pass.h"

// Reading or writing this much in a node that runs anyway.
double bz_traffic_cost(const bz_pass_options *options, int64_t elements);
// A node that does little but move this much.
double bz_step_cost(const bz_pass_options *options, int64_t elements);
// A Linear or Conv that reads `input` elements and makes rows x channels sums of `k_size` products.
double bz_product_cost(const bz_pass_options *options, int64_t input, int64_t rows, int64_t k_size,
                       int64_t channels);
// A Resize that makes each element from `taps` others.
double bz_resize_cost(const bz_pass_options *options, int64_t input, int64_t output, int64_t taps);
// A Linear, Conv or Resize as it stands.
double bz_node_cost(const bz_pass_options *options, const bz_node *node);
// The same Linear or Conv with another number of output channels.
double bz_cost_with_channels(const bz_pass_options *options, const bz_node *node, int64_t channels);

// The widest head for which the target has a fast Attention.
static inline int64_t bz_widest_head(const bz_pass_options *options) {
    const bz_target *target = bz_target_of(options);
    if (!bz_is_gpu(target)) return INT64_MAX;
    return target->has_warpgroups && bz_is_narrow_float(options->precision) ? 512 : 128;
}

// The margin keeps rules from undoing each other, and from trading on noise.
static inline bool bz_is_cheaper(double after, double before) { return after < 0.97 * before; }
