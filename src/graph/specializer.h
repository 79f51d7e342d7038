// The state of specialising, which specialize.c shares with its parts.
#pragma once

#include "graph/ops/lowering.h"
#include "graph/specialize_ports.h"

typedef struct {
    bz_view view;
    brazen_dtype declared;
    const bz_sequence *sequence; // or NULL
    bz_counts counts;
    const bz_range *range;  // or NULL
    bool follows_selection; // as in bz_mark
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

// ---- counted/boundary.c ----

// Adds each counted output's true shape, and lists `before_selection`, once the outputs are there.
void bz_finish_selections(bz_specializer *s);
