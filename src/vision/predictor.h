// A predictor from the inside.
#pragma once

#include "vision/named_recipes.h"
#include "vision/worker.h"

enum { BZ_MAX_MAPS = 4, BZ_MIDDLE_CROP = 1 };

// Its memory, which only ever grows.
enum {
    BZ_PHOTO_MEMORY,
    BZ_ROWS_MEMORY,
    BZ_ACROSS_MEMORY, // filters
    BZ_DOWN_MEMORY,
    BZ_PLANES_MEMORY, // the resized photo, where it is not yet the input
    BZ_INPUT_MEMORY,
    BZ_SCRATCH_MEMORY,                              // the result kind's own
    BZ_MAP_MEMORY,                                  // one for each result that a kernel writes
    BZ_OUTPUT_MEMORY = BZ_MAP_MEMORY + BZ_MAX_MAPS, // one for each output that a kernel reads
    BZ_MEMORY_COUNT = BZ_OUTPUT_MEMORY + BZ_MAX_RESULT_OUTPUTS,
};

struct brazen_predictor {
    brazen_context *context;
    json_t *json;
    char *text;
    bz_recipe recipe;
    bz_size forced; // zero where the photo decides
    bz_size noted;  // the last size that a note said was standing in for another
    double fov_x;

    bool has_worker;
    bz_worker worker;
    bz_mirror memory[BZ_MEMORY_COUNT];

    bz_arena arena; // of the last prediction
    BZ_LIST(brazen_tensor) results;
};

// ---- choose.c ----

// For bz_recipe_sources, with a predictor as `user`. It chooses a plan, to see its outputs.
brazen_status bz_find_model_ports(void *user, const char *input, bz_size usual, bz_model_ports *out,
                                  brazen_error *err);
// Chooses the context's plan for photos of this size.
brazen_status bz_choose_photo_plan(brazen_predictor *predictor, bz_size photo, brazen_error *err);

// ---- feed.c ----

typedef struct {
    const bz_recipe *recipe;
    bz_worker *worker;
    bz_mirror *memory; // BZ_MEMORY_COUNT of them
} bz_feeder;

// The kernels' name for a type, or -1 for one that pixels cannot have.
int bz_pixel_type(brazen_dtype dtype);
// Fills the input memory, as `port` lays it out, with one crop of the frames.
brazen_status bz_feed_frames(const bz_feeder *feeder, const brazen_tensor *port,
                             const brazen_tensor *frames, int crop_index, brazen_error *err);
