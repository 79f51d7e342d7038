// The two sides of a comparison: a context's plan, and an FP32 graph or stored tensors.
#pragma once

#include "measure/measure.h"
#include "measure/probe.h"
#include "measure/samples.h"

// One of the plan's outputs.
typedef struct {
    brazen_tensor expected; // has no data if there is nothing to compare it with
    bz_measure measure;     // on `sample`
    const bz_sample *sample;
    int64_t rows, agreeing_rows; // in their top class
} bz_outcome;

typedef struct {
    brazen_context *context;
    brazen_compare_options options;
    bz_arena arena;
    brazen_graph *source, *opened; // the engine's own graph, and the model that `reference` names
    bz_tensor_file file;           // the stored tensors, if those are the reference
    bool *is_used;                 // by stored tensor
    bz_probe subject, reference;
    bz_samples samples;
    bz_outcome *outcomes;
    const bz_sample *worst;
    double worst_share; // of its tolerance
} bz_comparison;

// Reads the reference and the samples, and pairs the outputs. Takes `context` and `options` as set.
brazen_status bz_set_up_comparison(bz_comparison *c, brazen_error *err);
brazen_status bz_compile_reference(bz_comparison *c, const brazen_graph *graph, brazen_error *err);
// Starts the subject, and the reference if that is a plan.
brazen_status bz_start_comparison(bz_comparison *c, const bz_sample *sample, brazen_error *err);
