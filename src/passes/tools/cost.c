#include "passes/tools/cost.h"

#include "passes/tools/weights.h"

#include <math.h>

// Rates are per microsecond.
typedef struct {
    double launch, flops, bytes, taps;
    int64_t narrowest; // fewer output channels than this are no faster
} machine;

static const machine tensor_cores = {2.5, 500e6, 2.5e6, 5e6, 48};
static const machine split_fp32 = {2.5, 140e6, 2.5e6, 5e6, 48};
static const machine gpu_fp32 = {2.5, 30e6, 2.5e6, 5e6, 32};
static const machine cpu = {1, 200e3, 40e3, 10e3, 16};

static const machine *machine_of(const bz_pass_options *options) {
    if (!bz_target_of(options)->has_tensor_cores) return &cpu;
    if (bz_is_narrow_float(options->precision)) return &tensor_cores;
    return bz_splits_fp32(options) || options->rounds_to_tf32 ? &split_fp32 : &gpu_fp32;
}

// Planning for a larger size is the same as making smaller all costs that do not grow with it.
static double fixed_share(const bz_pass_options *options) {
    return options->size_ratio > 0 ? 1 / options->size_ratio : 1;
}

static double launch_cost(const bz_pass_options *options) {
    return machine_of(options)->launch * fixed_share(options);
}

double bz_traffic_cost(const bz_pass_options *options, int64_t elements) {
    return (double)elements * (double)brazen_dtype_size(options->precision) /
           machine_of(options)->bytes;
}

double bz_step_cost(const bz_pass_options *options, int64_t elements) {
    return launch_cost(options) + bz_traffic_cost(options, elements);
}

double bz_product_cost(const bz_pass_options *options, int64_t input, int64_t rows, int64_t k_size,
                       int64_t channels) {
    const machine *target = machine_of(options);
    const double flops =
        2 * (double)rows * (double)k_size * (double)bz_max(channels, target->narrowest);
    const double per_element = bz_traffic_cost(options, 1);
    const double elements =
        (double)input + ((double)rows + (double)k_size * fixed_share(options)) * (double)channels;
    return launch_cost(options) + fmax(flops / target->flops, elements * per_element);
}

double bz_resize_cost(const bz_pass_options *options, int64_t input, int64_t output, int64_t taps) {
    const machine *target = machine_of(options);
    return launch_cost(options) + fmax((double)output * (double)taps / target->taps,
                                       bz_traffic_cost(options, input + output));
}

double bz_cost_with_channels(const bz_pass_options *options, const bz_node *node,
                             int64_t channels) {
    const brazen_shape weights = node->in[1].shape;
    return bz_product_cost(options, bz_elements(node->in[0].shape),
                           bz_elements_between(node->shape, 0, node->shape.rank - 1),
                           bz_elements_between(weights, 1, weights.rank), channels);
}

double bz_node_cost(const bz_pass_options *options, const bz_node *node) {
    if (node->op != &bz_op_resize)
        return bz_cost_with_channels(options, node, bz_channels(node->shape));
    return bz_resize_cost(options, bz_elements(node->in[0].shape), bz_elements(node->shape),
                          node->in[1].shape.dims[1] * node->in[3].shape.dims[1]);
}
