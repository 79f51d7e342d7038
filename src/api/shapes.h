// From what a user says of shapes to the inputs of a plan.
#pragma once

#include "graph/source.h"
#include "runtime/request.h"

#include <brazen/builder.h>

// A larger input is data: its value is never part of a plan's key.
#define BZ_MOST_DECIDING_ELEMENTS 64

typedef struct {
    const brazen_tensor *inputs; // as declared
    int input_count;
    const json_t *annotations;
    const bz_plan *usual; // a plan whose inputs are the defaults, or NULL
} bz_interface;

bz_interface bz_engine_interface(const brazen_engine *engine);
// Floating-point inputs get `io_type`, unless that is 0. False when memory runs out.
bool bz_graph_interface(const brazen_graph *graph, brazen_dtype io_type, bz_arena *arena,
                        bz_interface *out);

// Gives every input of the model, named and in order, in `arena`. It borrows the data of `shapes`.
brazen_status bz_resolve_shapes(const bz_interface *model, const brazen_shapes *shapes,
                                const brazen_reporter *reporter, bz_arena *arena,
                                bz_plan_request *out, brazen_error *err);

// Covers names, types, shapes and small values.
bz_hash bz_hash_inputs(bz_hash so_far, const brazen_tensor *inputs, int count);
