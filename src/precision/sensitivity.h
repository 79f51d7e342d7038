// How much each activation's rounding disturbs the outputs. One FP32 plan has all the roundings in
// it, each behind a gain that is an input, so that measuring another needs no compiling.
#pragma once

#include "measure/probe.h"
#include "precision/coding.h"

typedef struct {
    const bz_choice_of_levels *choices;
    int count;
    bz_probe probe;
    brazen_tensor *inputs; // the sample's, and then the gains
    brazen_tensor *clean;  // the outputs with no rounding
    bz_arena arena;
} bz_noise_probe;

// `choices` need last only for the call. Close it whatever happens.
brazen_status bz_open_noise_probe(const brazen_graph *source, const bz_specialization *request,
                                  const bz_backend_options *backend, const bz_device *device,
                                  const bz_choice_of_levels *choices, int count,
                                  bz_noise_probe *out, brazen_error *err);
void bz_close_noise_probe(bz_noise_probe *probe);

// The inputs must last while they are measured on.
brazen_status bz_set_noise_sample(bz_noise_probe *probe, const brazen_tensor *inputs,
                                  brazen_error *err);
// The squared relative error of the outputs when choice `index` alone is rounded, with its noise
// amplified to stand for that of the weights too. Index `count` is all the skips together.
brazen_status bz_measure_noise(bz_noise_probe *probe, int index, double noise_ratio, double *out,
                               brazen_error *err);
