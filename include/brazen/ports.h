// What a model takes and gives, found without making a plan. This needs libbrazen.
//
// `*report` is a JSON object whose "inputs" and "outputs" are lists of ports
// (docs/engine-format.md). The caller frees it with free().
#ifndef BRAZEN_PORTS_H
#define BRAZEN_PORTS_H

#include <brazen/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

// The ports as declared, with -1 for a size that may vary, and the graph's "annotations". An output
// has a type and a shape only where the model's file states them. Fails if the graph has an op that
// Brazen lacks.
BRAZEN_API brazen_status brazen_graph_ports(const brazen_graph *graph, char **report,
                                            brazen_error *err);

// The ports of the plan that brazen_context_prepare would make for `inputs`. A stripped engine
// gives BRAZEN_NO_PLAN.
BRAZEN_API brazen_status brazen_engine_ports(const brazen_engine *engine,
                                             const brazen_tensor *inputs, int count, char **report,
                                             brazen_error *err);

#ifdef __cplusplus
}
#endif
#endif
