// Joins without copies: the steps that make a Concat's parts write them straight into its result.
#pragma once

#include "graph/core/ops.h"

// A value of the graph that has no memory of its own. Its position i is `host`'s `layout(i)`.
typedef struct {
    const bz_value *value, *host;
    bz_layout layout;
    int step; // after which it is whole
} bz_placement;

typedef BZ_LIST(bz_placement) bz_placements;

// Buffers count a step's operands, then its outputs.
static inline int bz_buffer_count(const bz_node *node) { return node->in_count + node->out_count; }
static inline const bz_view *bz_buffer_view(const bz_node *node, int buffer) {
    return buffer < node->in_count ? &node->in[buffer] : &node->out[buffer - node->in_count];
}

// Lets a step's operands differ from those of the node that it copies. False when memory runs out.
bool bz_own_operands(bz_node *step, bz_arena *arena);

// Whether the step would be as fast with `moved` in place of that buffer's view.
typedef bool bz_view_test(const bz_node *step, int buffer, bz_view moved);

typedef struct {
    bz_view_test *can_follow;
    bool places_padded; // a Pad's operand is made in its result too
} bz_join_rules;

// `steps` are copies of the graph's nodes. This points their views at the hosts, and takes the op
// from each Concat that is left with nothing to do; placements do not count those steps. A step may
// then write only a part of its output's value. The list lives as long as the graph.
brazen_status bz_join_in_place(bz_graph *graph, bz_node *const *steps, int count,
                               bz_join_rules rules, bz_placements *out, brazen_error *err);
