// The two sides of a comparison: a context's plan, and an FP32 graph or stored tensors.
#pragma once

#include "compare/findings.h"
#include "measure/reference.h"

// One of the plan's outputs, or of its choices.
typedef struct {
    const char *name;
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
    bz_probe subject;
    bz_probe other;   // the other model, if that is the reference
    bz_reference own; // the engine's own graph: the reference, or a go-between for choices
    bz_samples samples;
    bz_outcome *outcomes, *choice_outcomes;
    const bz_sample *worst;
    double worst_share; // of its tolerance
} bz_comparison;

// Reads the reference and the samples, and pairs the outputs. Takes `context` and `options` as set.
brazen_status bz_set_up_comparison(bz_comparison *c, brazen_error *err);
// Does nothing if it is open. The engine must have its source.
brazen_status bz_open_own_graph(bz_comparison *c, brazen_error *err);
// Starts the subject, and the other model if there is one.
brazen_status bz_start_comparison(bz_comparison *c, const bz_sample *sample, brazen_error *err);

// Each adds its part to the findings, in this order.
brazen_status bz_compare_outputs(bz_comparison *c, bz_findings *findings, brazen_error *err);
brazen_status bz_compare_layers(bz_comparison *c, bz_findings *findings, brazen_error *err);

static inline bool bz_compares_with_own_graph(const bz_comparison *c) {
    return !c->options.other && !c->file.tensors.count;
}
