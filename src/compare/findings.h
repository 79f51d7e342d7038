// What a comparison found, and its two forms: JSON (docs/precision.md) and a page.
#pragma once

#include "measure/samples.h"
#include "measure/trace.h"

// One of the plan's outputs, or the scores of a choice, on its worst sample.
typedef struct {
    const char *name, *sample;
    bool passed, is_choice;
    bz_measure measure;
    double top_agreement; // the share of rows with the same top class; NaN if they are no classes
    const brazen_tensor *result, *expected; // on the layers' sample, or NULL
} bz_output_finding;

typedef struct {
    const char *name, *modules;
    const bz_plan_mark *mark;
    bz_measure measure;
} bz_layer_finding;

// It borrows from the comparison.
typedef struct {
    bool passed;
    double tolerance;
    const char *device, *against;
    const bz_plan *plan;
    bz_samples samples;
    BZ_LIST(bz_output_finding) outputs;

    const char *layers_sample; // NULL unless layers were compared
    BZ_LIST(bz_layer_finding) layers;
    const bz_layer_finding *first_jump; // or NULL
    bool has_stored_reference;
    BZ_LIST(const char *) unmatched; // of its tensors, those that no kernel stores
    bool layers_use_own_graph;       // since it has no inner values
} bz_findings;

json_t *bz_findings_json(const bz_findings *findings);
brazen_status bz_write_page(const char *path, const bz_findings *findings, brazen_error *err);
