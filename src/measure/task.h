// How much of a model's answers a plan keeps, in the terms of the model's own task.
#pragma once

#include "measure/moments.h"
#include "measure/pictures.h"
#include "runtime/plan.h"
#include "vision/settle.h"

typedef enum { BZ_RELATIVE_ERROR, BZ_TOP_CLASSES, BZ_COSINE, BZ_MATCHED_BOXES } bz_metric;

typedef struct {
    const char *name;
    double tolerance; // the loss that is allowed by default
    int noise_power;  // the loss grows as the noise in the outputs to this power
} bz_metric_info;
extern const bz_metric_info bz_metrics[BZ_MATCHED_BOXES + 1];

typedef struct {
    bz_metric metric;
    bz_settled_recipe settled;
    bz_size input;
    BZ_LIST(float) leads; // of each top class over the second, in FP32
    bz_arena arena;
} bz_task;

// From the recipe's kind of result; without one, the relative error. Close it whatever happens.
brazen_status bz_open_task(bz_recipe_in_use recipe, const bz_plan *plan, bz_task *out,
                           brazen_error *err);
void bz_close_task(bz_task *task);

// The outputs of one run, of which only the first `count` of `batch` items are samples.
typedef struct {
    const brazen_tensor *tensors;
    int tensor_count;
    int batch, count;
} bz_batch_outputs;

// Shows the task FP32 answers, of any samples. False when memory runs out.
bool bz_learn_leads(bz_task *task, bz_batch_outputs expected);

// Zeroed, it is empty.
typedef struct {
    bz_moments losses; // of each row or box: 1 for a changed answer, or 1 less the cosine
    bz_moments errors; // of each item: its worst output's relative error
    bz_moments lead_errors;
} bz_tally;

brazen_status bz_add_to_tally(const bz_task *task, bz_batch_outputs results,
                              const brazen_tensor *expected, bz_tally *tally, brazen_error *err);

typedef struct {
    bz_metric metric; // the task's, unless the samples showed too few boxes
    double loss;      // as measured: a share of answers, 1 less the mean cosine, or the mean error
    double risk;      // what the loss on other samples may well be
    double error;     // the mean relative error
} bz_score;
bz_score bz_score_tally(const bz_task *task, const bz_tally *tally);
