// One calibration in progress: calibrate.c measures, and choose_layers.c decides.
#pragma once

#include "measure/sample_stream.h"
#include "measure/task.h"
#include "precision/calibrate.h"
#include "precision/coding.h"

// Samples that calibration never saw, as many as one run of the plan takes.
typedef struct {
    bz_item_place *places;
    int count;
    brazen_tensor *expected; // FP32's outputs
} bz_held_out_batch;

typedef struct {
    const bz_calibration_job *job;
    bz_calibration *out;
    bz_specialization request;          // for one item at a time, where the model allows that
    bz_specialization before_selection; // the same, ending where places begin to depend on data
    bz_pass_options fp32_passes;
    bz_backend_options fp32; // for plans that observe
    bz_sample_stream stream;
    bz_survey survey;
    bz_task task;
    BZ_LIST(bz_held_out_batch) held_out;
    brazen_tensor *stand_in, *stand_in_outputs; // its inputs, and FP32's outputs
    bz_arena arena;
} bz_calibrator;

static inline const brazen_reporter *bz_reporter_of(const bz_calibrator *calibrator) {
    return calibrator->job->check.backend->reporter;
}

// Puts the batch's samples in the stream's inputs.
brazen_status bz_load_batch(bz_calibrator *calibrator, const bz_held_out_batch *batch,
                            brazen_error *err);
// Fills in the calibration's rules, its float layers and its check.
brazen_status bz_choose_layers(bz_calibrator *calibrator, brazen_error *err);
