// The source graph inside an engine: its text, its weights and its annotations.
#pragma once

#include "compile/engine_writer.h"
#include "graph/source.h"

// The graph must outlive the writer.
brazen_status bz_store_source(bz_engine_writer *writer, const brazen_graph *graph,
                              brazen_error *err);
// The graph borrows the engine's weights. A `writer` is told their names, to save hashing them.
brazen_status bz_load_source(const brazen_engine *engine, bz_engine_writer *writer,
                             brazen_graph **out, brazen_error *err);
