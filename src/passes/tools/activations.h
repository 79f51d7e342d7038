// The values that calibration measures and an 8-bit policy names, in a graph whose products have
// been merged and which has no storage types yet.
#pragma once

#include "passes/pass.h"

typedef enum {
    BZ_PRODUCT_INPUT,
    BZ_WAITING_BRANCH, // a product's result that is stored only to be added to a later one's
    BZ_FIRST_RESULT,   // of a product that reads the model's input: the guard's first chance
} bz_activation_role;

typedef struct {
    const char *key; // the same at every size and on every device
    const char *module;
    bz_activation_role role;
    bz_value *value;
    BZ_LIST(bz_node *) products; // those that read it as their first operand
    double flops;                // theirs
    int64_t channels;            // the value is rows of so many, for each of them; else 1

    bool is_input;
    bool is_joined; // by a Concat, which could join levels instead
    bool has_other_readers;
    bool has_skips;     // all of those are Maps, which could read its levels instead
    bool is_norm;       // a Norm's own result
    bool follows_norm;  // directly, or through Maps
    bool is_padded;     // by one of its products, with a constant
    bool is_pinned;     // the precision table wants it, or one of its products, wider
    bool has_only_rows; // its products are all Linears over all of its rows
} bz_activation;

struct bz_activations {
    bz_activation *items; // in the order of their first readers
    int count;
};

// They live in the graph's arena. Running out of memory fails the graph.
bz_activations bz_list_activations(bz_graph *graph, const bz_pass_options *options);
// All of it, as [rows, channels].
bz_view bz_activation_view(const bz_activation *activation);
// Whether its levels would take a step of their own, where that costs more than they save.
bool bz_needs_own_step(const bz_activation *activation, const bz_target *target);
// The rule that it follows, or NULL.
const bz_level_rule *bz_find_level_rule(const bz_activation *activation,
                                        const bz_pass_options *options);
// Whether finding a scale for each of its rows, as the plan runs, costs less than 8 bits save.
bool bz_rows_are_cheap(const bz_activation *activation, const bz_target *target);
// The first of the input channels that one filter of a Linear or a Conv multiplies.
int64_t bz_first_channel_of(const bz_node *product, int64_t filter);
