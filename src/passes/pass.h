// Passes: rewrites of the core graph that keep its meaning. A pass is a list of small rules.
#pragma once

#include "base/number.h"
#include "base/target.h"
#include "graph/core/ops.h"

// The source value `name` is stored as `dtype`, and the products that read it multiply in that.
typedef struct {
    const char *name;
    brazen_dtype dtype;
    bool is_storage_only; // those products follow their own rules, and may read a narrow copy
} bz_widening;

// The product whose result is the source value `name` multiplies operands of this type.
typedef struct {
    const char *name;
    brazen_dtype operands;
} bz_product_rule;

// How a tensor is held in 8 bits: a number is (level - zero_point) * scale.
typedef struct {
    brazen_dtype dtype; // I8, U8 or F8
    double scale;
    int zero_point;
    double limit; // in levels before they saturate: a larger size fails the run. May be infinite
} bz_coding;

// How one activation is held in 8 bits for its products (tools/activations.h).
typedef struct {
    const char *key; // NULL for the input of every Linear and Conv
    bz_coding input;
    int64_t channels;
    const float *means;   // of each channel, or NULL
    const float *factors; // smoothing: the levels are of each channel times its factor; or NULL
    bool is_centred;      // and then less its mean
    bool by_rows;         // and then each row has a further scale, found as the plan runs
    bool serves_skips;    // its other readers take the levels too, so that no floats are stored
} bz_level_rule;

// The plan is right while the input's largest magnitude lies between these, or is 0.
typedef struct {
    const char *name;
    double least, most;
} bz_input_range;

// Products are merged as they were for the plan that was calibrated, so that its scales still fit.
typedef struct {
    bz_target target;
    brazen_dtype precision;
    double input_elements;
} bz_merging;

typedef struct bz_activations bz_activations;

typedef struct {
    // The precision policy: one type for values and for products' operands, and its exceptions.
    brazen_dtype precision;
    bool rounds_to_tf32; // with FP32: products round their factors, but for the exceptions
    const bz_widening *widened;
    int widened_count;
    const bz_product_rule *product_rules;
    int product_rule_count;
    const bz_input_range *input_ranges; // a run faults outside them
    int input_range_count;
    const bz_level_rule *level_rules;
    int level_rule_count;
    const bz_input_range *swing_ranges; // as `input_ranges`, but for bz_swings_of
    int swing_range_count;
    const bz_merging *merging; // or NULL
    double size_ratio;         // for the cost model: that plan's size over this one's, or 0
    // Called, if set, with the graph as the level rules would meet it. It may add to the graph.
    void (*instrument)(void *user, bz_graph *graph, const bz_activations *activations);
    void *user;

    // What to plan for, also when a CPU will emulate the result. NULL is the CPU.
    const bz_target *target;
    bool unfused;       // only what a back end cannot do without: the baseline for comparisons
    bool keeps_weights; // no scale is folded into a Linear, which spares a copy of most weights
    const brazen_reporter *reporter;

    // For debugging; both may be NULL.
    const char *skipped;     // names of passes and rules, with commas between
    const char *dump_folder; // gets the graph after each pass, and a back end's own files
} bz_pass_options;

static inline const bz_target *bz_target_of(const bz_pass_options *options) {
    return options->target ? options->target : &bz_cpu_target;
}

static inline const char *bz_policy_name(const bz_pass_options *options) {
    return options->rounds_to_tf32 ? BZ_TF32_NAME : bz_precision_name(options->precision);
}

// Whether FP32 products go to the tensor cores. A plan that keeps its weights is a reference for
// others, so it stays apart from their kernels.
static inline bool bz_splits_fp32(const bz_pass_options *options) {
    return bz_target_of(options)->has_fast_tf32 && !options->keeps_weights;
}

typedef struct {
    const char *name;
    const bz_op *root; // NULL for any op
    // Returns whether it changed the graph. The graph's cursor is at `node`.
    bool (*apply)(bz_graph *graph, bz_node *node, const bz_pass_options *options);
} bz_rule;

typedef struct {
    const char *name;
    const bz_rule *rules;
    int rule_count;
} bz_pass;

// Applies the rules until none fires, drops dead nodes and verifies the graph.
brazen_status bz_run_pass(bz_graph *graph, const bz_pass *pass, const bz_pass_options *options,
                          brazen_error *err);

double bz_count_input_elements(const bz_graph *graph);

// Fails if a name in `skipped` is that of no pass or rule.
brazen_status bz_check_pass_names(const char *skipped, brazen_error *err);

// All passes in order. Afterwards the graph is ready for a back end:
// - each computed value has its storage type. The weights of Linear and Conv may still be of any
//   float type and layout: the back end rounds them to the type of the op's first operand;
// - each output port is a dense view of a computed value of the port's type, shared with no other
//   port, unless it has no elements. No node has an empty result.
brazen_status bz_optimize(bz_graph *graph, const bz_pass_options *options, brazen_error *err);
