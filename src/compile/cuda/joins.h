// Joins without copies: the steps that make a Concat's parts write them straight into its result.
#pragma once

#include "compile/cuda/steps.h"

// A value of the graph that has no memory of its own. Its position i is `host`'s `layout(i)`.
typedef struct {
    const bz_value *value, *host;
    bz_layout layout;
    int step; // after which it is whole
} bz_placement;

typedef BZ_LIST(bz_placement) bz_placements;

// Points the steps' views at the hosts, and drops the Concats that are left with nothing to do. A
// step may then write only a part of its output's value. The list lives as long as the graph.
brazen_status bz_place_joins(bz_graph *graph, bz_kernel_steps *steps, bz_placements *out,
                             brazen_error *err);
