// The inputs that a plan is checked or compared on.
#pragma once

#include "graph/source.h"
#include "measure/pictures.h"
#include "measure/tensor_file.h"
#include "runtime/plan.h"

#include <brazen/builder.h>

typedef struct {
    const char *name;
    brazen_tensor *inputs; // the plan's, filled in
    bool is_extreme;       // a built-in one that is unlike an ordinary photo
    bool is_low_contrast;
    const char *drawn_input; // one of many floats that the user's sample lacks, or NULL
} bz_sample;
typedef BZ_LIST(bz_sample) bz_samples;

typedef struct {
    bz_recipe_in_use recipe;
    const brazen_sample *given;
    int given_count;
    const brazen_graph
        *source; // if given, tensors are resampled along any axis that it leaves open
} bz_sample_sources;

// Fits the user's samples to the plan, or with none makes the built-in ones. A tensor with a larger
// batch than the plan's gives several samples.
brazen_status bz_make_samples(const bz_plan *plan, const bz_sample_sources *sources,
                              bz_arena *arena, bz_samples *out, brazen_error *err);
// For the user's samples: adds low-contrast pictures in the range of the first.
brazen_status bz_add_low_contrast_samples(const bz_plan *plan, bz_recipe_in_use recipe,
                                          bz_arena *arena, bz_samples *samples, brazen_error *err);

// Whether a user's tensor has a type, a valid shape, and any elements in host memory.
bool bz_is_host_tensor(const brazen_tensor *tensor);

// The file's tensors for these inputs, named after them. The list is in `arena`.
brazen_status bz_inputs_in_file(const bz_tensor_file *file, const brazen_tensor *ports, int count,
                                bz_arena *arena, brazen_sample *out, brazen_error *err);
