// A predictor from the inside.
#pragma once

#include "vision/recipe.h"
#include "vision/worker.h"

// Its memory, which only ever grows.
enum {
    BZ_PHOTO_MEMORY,
    BZ_ROWS_MEMORY,
    BZ_ACROSS_MEMORY, // filters
    BZ_DOWN_MEMORY,
    BZ_INPUT_MEMORY,
    BZ_SAMPLES_MEMORY,
    BZ_DEPTH_MEMORY,
    BZ_POINTS_MEMORY,
    BZ_NORMAL_MEMORY,
    BZ_MASK_MEMORY,
    BZ_HEAD_MEMORY, // one for each of the plan's outputs that a kernel reads
    BZ_MEMORY_COUNT = BZ_HEAD_MEMORY + BZ_METRIC_SCALE,
};

struct brazen_predictor {
    brazen_context *context;
    json_t *json;
    char *text;
    bz_recipe recipe;
    bool is_guess;  // the model came with no recipe
    bz_size forced; // zero where the photo decides
    bz_size noted;  // the last size that a note said was standing in for another
    double fov_x;

    bool has_worker;
    bz_worker worker;
    bz_mirror memory[BZ_MEMORY_COUNT];

    bz_arena arena; // of the last prediction
    BZ_LIST(brazen_tensor) results;
};

// ---- guess.c ----

// The usual ImageNet treatment for a model with one image input, and what its outputs look like.
// Chooses a plan to see them. The caller owns `*out`.
brazen_status bz_guess_recipe(brazen_context *context, const brazen_predictor_options *options,
                              json_t **out, brazen_error *err);

// ---- choose.c ----

// Width and height are the last two axes in every layout.
bz_size bz_size_of(brazen_shape shape);
// Chooses the context's plan for photos of this size.
brazen_status bz_choose_photo_plan(brazen_predictor *predictor, bz_size photo, brazen_error *err);

// ---- feed.c ----

// Fills the input memory, as `port` lays it out, with one crop of the frames.
brazen_status bz_feed_frames(brazen_predictor *predictor, const brazen_tensor *port,
                             const brazen_tensor *frames, int crop_index, brazen_error *err);

// ---- finish.c ----

// Gives each of the plan's outputs memory: on the device if a kernel will read it.
brazen_status bz_place_outputs(brazen_predictor *predictor, brazen_tensor *outputs, int count,
                               brazen_error *err);
// Turns one crop's outputs into results. Classes add to those of the earlier crops.
brazen_status bz_finish(brazen_predictor *predictor, const brazen_tensor *outputs, int count,
                        bz_size photo, brazen_error *err);
