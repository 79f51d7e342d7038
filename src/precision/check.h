// The precision check: runs an FP16 or BF16 plan against FP32, and repairs it (docs/precision.md).
#pragma once

#include "measure/probe.h"
#include "measure/samples.h"
#include "precision/table.h"

typedef struct {
    const bz_specialization *request;
    const bz_backend_options *backend; // for a plan that `device` runs; its table is left out
    const bz_device *device;
    bool emulates; // the CPU stands in for the GPU that the plan is for
    double tolerance;
    bz_sample_sources samples;
    // Where something else than the source's own plan is judged, this makes it, with the table that
    // is in `backend`. Its marks must have the source's names.
    brazen_status (*make_subject)(void *user, const bz_backend_options *backend, bz_probe *out,
                                  brazen_error *err);
    void *user;
} bz_check_options;

// Adds to `table` what must be wider. `record` says what was found, and lives as long as the
// table. If the tolerance is met, `plan` runs the plan with that table. The caller closes `plan`,
// whatever happens.
brazen_status bz_check_precision(bz_precision_table *table, const bz_check_options *options,
                                 bz_check_record *record, bz_probe *plan, brazen_error *err);
