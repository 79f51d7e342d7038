// The state of specialising, which specialize.c shares with its parts.
#pragma once

#include "graph/ops/lowering.h"
#include "graph/specialize_ports.h"

typedef struct {
    bz_view view;
    brazen_dtype declared;
    const bz_sequence *sequence; // or NULL
    bz_counts counts;
    const bz_range *range;            // or NULL
    bool follows_selection;           // as in bz_mark
    const bz_sequence *tuple_members; // or NULL; as in bz_lowering
} bz_lowered_value;

typedef struct {
    const brazen_graph *source;
    const bz_specialization *request;
    bz_chosen_ports ports;
    bz_graph *graph;
    bz_lowered_value *values;     // by id
    const bool *feeds_arithmetic; // by id
    bool *feeds_selection;        // by id: a value that follows a selection reads it
    bz_lowering operands;         // the arrays of the node at hand, with room for `capacity`
    bool *wanted;
    int capacity;
    int loop_depth, unrolled_nodes;
    bool start_again; // an input has turned out to decide shapes
} bz_specializer;

// ---- specialize.c ----

bz_lowered_value bz_look_up(bz_specializer *s, const brazen_value *value);
// Records a node's result, and marks it.
void bz_define_result(bz_specializer *s, const brazen_value *value, bz_lowered_value lowered);
// This overwrites the operands of the node that `graph` belongs to.
void bz_lower_nodes(bz_specializer *s, const brazen_graph *graph);

// ---- control_flow.c ----

void bz_lower_control_flow(bz_specializer *s, bz_lowering *op);

// ---- index_tuples.c ----

// Defines the result of a Concat that makes tuples of constant integers, but leaves them unjoined.
// False for any other node.
bool bz_defer_tuples(bz_specializer *s, bz_lowering *op);
// Whether the node can take that input with its tuples unjoined.
bool bz_takes_tuple_members(const bz_specializer *s, const bz_source_node *node, int input);
void bz_join_tuples(bz_graph *graph, bz_lowered_value *value);

// ---- counted/boundary.c ----

// Adds each counted output's true shape, and lists `before_selection`, once the outputs are there.
void bz_finish_selections(bz_specializer *s);
