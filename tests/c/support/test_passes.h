// Says what bz_optimize must make of a graph.
#pragma once

#include "passes/pass.h"
#include "support/test.h"
#include "support/test_graph.h"

// The last is for comparing a GPU's rewrites closely, with nothing rounded.
extern const bz_pass_options for_cpu, for_gpu, for_gpu_fp32;

// Optimises graph text, and compares its results with those of the graph as it was. Each further
// argument describes one node, in order: its op, then words that its line of bz_graph_print must
// have or, after a `!`, lack.
#define EXPECT_PLAN(options, text, ...)                                                            \
    test_expect_plan(__FILE__, __LINE__, &(options), text, (const char *[]){__VA_ARGS__, NULL})
void test_expect_plan(const char *file, int line, const bz_pass_options *options, const char *text,
                      const char *const *nodes);
