// Checks single ops of the CPU back end against the reference interpreter.
#pragma once

#include "graph/core/ops.h"

// One main operand. Floats are uniform in [-amplitude, amplitude), or [-1, 1) if that is 0.
typedef struct {
    brazen_shape shape;
    brazen_dtype dtype; // 0 for F32
    bool is_constant;
    const void *data; // makes it a dense constant with just these elements
    float amplitude;
    int64_t special_count; // how many elements, chosen at random, become `special`
    float special;
} test_operand;

typedef struct {
    const bz_op *op;
    bz_op_params params;
    test_operand in[5]; // ends at the first of rank 0
    double tolerance;   // 0 for 2e-6
} test_op;

// Runs the op with its operands laid out in several ways and of several float types, each time with
// another epilogue, through test_cpu_graph.
void test_cpu_op(test_op op);

// Runs a graph that is as bz_optimize leaves it, with every instruction set that the processor has,
// on one thread and on several. The two must give the same bits, and both agree with the
// interpreter.
void test_cpu_graph(bz_graph *graph, const brazen_tensor *inputs, double tolerance);

// Adds an input or a constant, and for an input fills in `inputs[its place]`. The graph owns the
// data.
bz_view test_cpu_operand(bz_graph *graph, test_operand operand, brazen_tensor *inputs);
