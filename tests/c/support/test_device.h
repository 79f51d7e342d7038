// Runs core graphs as users' engines run: through a back end, a plan and a context.
// Every function here fails the test rather than return an error.
#pragma once

#include "compile/compile.h"
#include "support/test_graph.h"

// Takes a graph that is as bz_optimize leaves it; the back end may rewrite it further. `device` is
// "cpu" or "cuda". Kernels are chosen by heuristics. The caller destroys the engine.
brazen_engine *test_engine_from_graph(bz_graph *graph, const char *device);
// Runs the engine's first plan on `threads` threads (0 is all), and checks that nothing was written
// around the outputs.
test_tensors test_run_engine(brazen_engine *engine, const char *device, int threads,
                             const test_tensors *inputs);
// Both of the above.
test_tensors test_run_graph(bz_graph *graph, const char *device, const test_tensors *inputs);
// The worst error of test_run_graph against the interpreter, on random inputs.
double test_device_error(bz_graph *graph, const char *device);
