// Statistics of a model's activations over the calibration samples, in memory that does not grow
// with their number.
#pragma once

#include "measure/moments.h"
#include "measure/probe.h"
#include "passes/tools/activations.h"

// A histogram's bins are the first bits of a float: its sign, its exponent and four more.
#define BZ_BIN_SHIFT 19
#define BZ_BINS_OF_A_SIGN (1 << (31 - BZ_BIN_SHIFT))

// Some filters of a product: for each, the largest weight of each of its input channels.
typedef struct {
    float *peaks; // [count, depth]
    int64_t *first_channels;
    int64_t count, depth;
    double stands_for; // so many filters and taps each
} bz_filter_sample;

typedef struct {
    float *least, *most;
} bz_extremes;

typedef struct {
    bz_activation facts; // without its value and its products, which are gone
    int input;           // the plan's input that it is, or -1
    const bz_plan_mark *mark;
    int64_t elements;
    bool is_small; // its products are too small to gain from 8 bits

    // By channel.
    bz_extremes extremes;
    bz_extremes runners_up; // what those would be without the run that set each
    bz_extremes latest;     // of the run in hand
    double *sums, *squares;
    float *weight_squares; // of all the weights that multiply it
    BZ_LIST(bz_filter_sample) filters;

    double rows;
    double *bins; // positive numbers, and then negative ones
} bz_observed;

// An input of the model, or the inner value at which its plans for photos start.
typedef struct {
    const char *name;
    int input;  // the plan's, or -1
    int output; // the plan's output that has its swings, or -1
    bz_moments numbers;
    BZ_LIST(float) swings;
} bz_observed_input;

typedef struct {
    BZ_LIST(bz_observed) activations;
    BZ_LIST(bz_observed_input) inputs;
    const char *photo_input;
    int output_count; // the request's
    double flops;     // of all the products
    bz_probe probe;
    bz_arena arena;
} bz_survey;

// Compiles the FP32 plan that shows the activations. Its first outputs are the request's. Close it
// whatever happens; its probe may be closed earlier.
brazen_status bz_open_survey(const brazen_graph *source, const bz_specialization *request,
                             const bz_backend_options *backend, const bz_device *device,
                             bz_survey *out, brazen_error *err);
void bz_close_survey(bz_survey *survey);

// Runs the plan, and adds what it sees. `*is_finite` is false if that is not all numbers.
brazen_status bz_observe(bz_survey *survey, const brazen_tensor *inputs, bool *is_finite,
                         brazen_error *err);
