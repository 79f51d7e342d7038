// From a graph to a plan in an engine.
#pragma once

#include "compile/backend.h"
#include "compile/engine_writer.h"
#include "graph/specialize.h"

// Specialises, optimises with `options->passes`, and adds the plan to the engine. `*plan` is its
// entry in the manifest, which the caller may add to.
brazen_status bz_compile_plan(bz_engine_writer *engine, const brazen_graph *source,
                              const bz_specialization *request, const bz_backend_options *options,
                              json_t **plan, brazen_error *err);
// Only the last stage, for a graph that is as bz_optimize leaves it.
brazen_status bz_write_plan(bz_engine_writer *engine, bz_graph *graph,
                            const bz_backend_options *options, json_t **plan, brazen_error *err);
// Copies a plan of another engine, with the blobs that it needs.
brazen_status bz_copy_plan(bz_engine_writer *engine, const brazen_engine *from,
                           const bz_plan *stored, json_t **plan, brazen_error *err);
// Whether an inner value of the source graph is among these inputs.
bool bz_starts_inside(const brazen_graph *source, const brazen_tensor *inputs, int count);

// Each makes an engine in memory with that one plan and no source. Run it with a context, and look
// inside with runtime/context.h. With `keeps_weights` among the passes' options it may borrow from
// `source`; else it borrows nothing.
brazen_status bz_engine_from_source(const brazen_graph *source, const bz_specialization *request,
                                    const bz_backend_options *options, brazen_engine **out,
                                    brazen_error *err);
brazen_status bz_engine_from_graph(bz_graph *graph, const bz_backend_options *options,
                                   brazen_engine **out, brazen_error *err);
