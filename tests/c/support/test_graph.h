// Graphs for tests: written as text, with seeded random weights, and run by the interpreter.
// Every function here fails the test rather than return an error.
#pragma once

#include "graph/core/ops.h"
#include "graph/source.h"
#include "passes/pass.h"

// Parses graph text (docs/graph-text.md) that lacks the version line. Two more statements make
// seeded constants:
//     w = random f32[8,3,3,3]    uniform around 0, smaller the more there is in w[0]
//     v = positive f32[8]        uniform in [0.5, 1.5)
brazen_graph *test_parse(const char *format, ...) BZ_PRINTF(1);
// At the declared shapes. The result borrows from `source`, so destroy it first.
bz_graph *test_specialize(const brazen_graph *source);
int test_count_ops(const bz_graph *graph, const bz_op *op); // NULL counts every node
// Levels of that type for numbers of about [-2, 2], with no guard. U8 has a zero point.
bz_coding test_coding(brazen_dtype levels);

#define TEST_MAX_TENSORS 16

// Host tensors in the order of a graph's ports, whose names they borrow.
typedef struct {
    brazen_tensor items[TEST_MAX_TENSORS];
    int count;
} test_tensors;

// Floats are uniform in [-1, 1), integers in [0, 4) and truths even.
test_tensors test_random_inputs(const bz_graph *graph, uint64_t seed);
test_tensors test_zeroed_outputs(const bz_graph *graph);
test_tensors test_interpret(const bz_graph *graph, const test_tensors *inputs);
void test_free_tensors(test_tensors *tensors);

// |result - reference| / |reference|, or the largest difference from an all-zero reference. It is
// infinite where shapes differ, or where a NaN or an infinity is not in both.
double test_error(const brazen_tensor *result, const brazen_tensor *reference);
double test_worst_error(const test_tensors *results, const test_tensors *references);
// The worst error of `graph` when both are interpreted on the same random inputs.
double test_graph_error(const bz_graph *graph, const bz_graph *reference);
