// Trials: a plan with one state of the precision table, run on the samples beside FP32.
#pragma once

#include "measure/reference.h"
#include "measure/samples.h"
#include "precision/check.h"
#include "precision/repair.h"

// What all the trials of one check share. Zeroed but for its first two members, it is ready.
typedef struct {
    bz_precision_table *table;
    const bz_check_options *options;
    bz_arena arena;
    bz_specialization request; // with every input named
    bz_samples samples;
    double *limits; // by sample: the error that it may have

    bz_reference reference;
    bz_dict reference_marks;
    brazen_tensor **expected; // by sample, in the plan's order
    bool *is_void;            // by sample: FP32 gives mostly NaN, so that nothing is compared
    bool *overflows_port;     // by output: its own type is too narrow, which no widening mends
    int *attempts;            // for bz_repair
} bz_judge;

typedef struct {
    bz_probe probe;
    double *errors;    // by sample, of its worst output or choice
    bool *nears_limit; // by sample: whether a value is too large for the type that stores it
    int near_limit_count;
    int worst;    // the sample that uses most of its limit
    double share; // of that limit
} bz_trial;

// Close the judge, and each trial's probe, whatever happens. The reference is open between these
// two calls.
brazen_status bz_begin_trials(bz_judge *judge, bz_trial *first, brazen_error *err);
brazen_status bz_run_first_trial(bz_judge *judge, bz_trial *first, brazen_error *err);
// Begins with `first_sample`, and ends early, with a larger share, once `hopeless_share` is passed.
brazen_status bz_run_trial(bz_judge *judge, const char *stage, int first_sample,
                           double hopeless_share, bz_trial *out, brazen_error *err);
void bz_close_judge(bz_judge *judge);

// What FP32 gives for inputs that are no sample, for bz_error_of_run.
brazen_status bz_expect(bz_judge *judge, const brazen_tensor *inputs, brazen_tensor **out,
                        brazen_error *err);
// The worst error of a probe that has just run those inputs.
brazen_status bz_error_of_run(bz_judge *judge, bz_probe *probe, const brazen_tensor *inputs,
                              const brazen_tensor *expected, double *error, brazen_error *err);

// Changes a sample's limit, and so the trial's share.
void bz_set_limit(bz_judge *judge, bz_trial *trial, int sample, double limit);
// Compares each value of the trial's plan with FP32. The result lives as long as the trial.
brazen_status bz_trace_trial(bz_judge *judge, bz_trial *trial, int sample, bz_repair *out,
                             brazen_error *err);
