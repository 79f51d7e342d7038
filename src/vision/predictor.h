// A predictor from the inside.
#pragma once

#include "base/frame.h"
#include "vision/named_recipes.h"
#include "vision/pool.h"
#include "vision/worker.h"

enum { BZ_MIDDLE_CROP = 1 };

// Its memory, which only ever grows.
enum {
    BZ_PHOTO_MEMORY, // a frame from the host
    BZ_CHROMA_MEMORY,
    BZ_RGB_MEMORY, // a frame of another format, converted
    BZ_ROWS_MEMORY,
    BZ_ACROSS_MEMORY, // filters
    BZ_DOWN_MEMORY,
    BZ_RESULT_ACROSS_MEMORY,
    BZ_RESULT_DOWN_MEMORY,
    BZ_PLANES_MEMORY, // the resized photo, where it is not yet the input
    BZ_INPUT_MEMORY,
    BZ_RATIO_MEMORY, // the second input of a model that takes the photo's aspect ratio
    BZ_OUTPUT_MEMORY,
    BZ_SCRATCH_MEMORY, // the result kind's own
    BZ_MEMORY_COUNT,
};

// A GPU's memory for a result.
typedef struct {
    bz_mirror memory;
    void *bound_for; // in the host's memory, or NULL
    size_t bytes;
} bz_result_memory;

struct brazen_predictor {
    brazen_context *context;
    json_t *json;
    char *text;
    bz_recipe recipe;
    bz_size forced; // zero where the photo decides
    bz_size noted;  // the last size that a note said was standing in for another
    double fov_x;
    char *wanted_results; // base/words.h; NULL for all

    int batch;             // the most photos in one run
    int64_t batch_delay;   // how many more photos run singly, before a plan for batches is worth it
    bool was_batch_asked;  // and is not the default
    bool lacks_batch_plan; // so that only the stored plans' batches can be had
    enum { BZ_UNTESTED, BZ_INDEPENDENT, BZ_MIXED } items; // of a batch, in the model

    bool has_worker;
    bz_worker worker, host; // on the context's device, and for small work
    bz_mirror memory[BZ_MEMORY_COUNT];
    bz_arena arena;
    BZ_LIST(bz_result_memory) results;
    int results_in_use;
    brazen_predict_options call; // those of the call that is under way

    bz_pool *pool;
    bz_arena scratch;        // lasts for one run of the model
    brazen_prediction *last; // brazen_predict's
};

struct brazen_prediction {
    bz_arena arena;
    BZ_LIST(brazen_tensor) results;
    int class_count;
    const json_t *labels; // the engine's
    bz_pool *pool;
    BZ_LIST(void *) blocks; // from the pool
};

// Memory for a large result, which is not zeroed. NULL when it runs out.
void *bz_prediction_block(brazen_prediction *prediction, size_t bytes);

static inline bool bz_same_size(bz_size a, bz_size b) {
    return a.width == b.width && a.height == b.height;
}

static inline bz_size bz_photo_size(const brazen_frame *frame) {
    return (bz_size){frame->width, frame->height};
}

// ---- predictor.c ----

brazen_status bz_release_memory(brazen_predictor *predictor, brazen_error *err);

// ---- predict.c ----

// bz_choose_photo_plan, and the worker for that plan.
brazen_status bz_start_plan(brazen_predictor *predictor, bz_size photo, int batch,
                            brazen_error *err);
// The chosen plan's input for pixels, and how many photos it takes.
const brazen_tensor *bz_pixel_port(const brazen_predictor *predictor);
int bz_plan_batch(const brazen_predictor *predictor);
// Launches the chosen plan on the input memory. The outputs last until the next run. They stay on
// the device, unless `to_host` or the result's kind wants them there.
brazen_status bz_run_model(brazen_predictor *predictor, bz_size photo, bool to_host,
                           brazen_tensor **outputs, brazen_error *err);
// One photo's share of an output of a plan for `batch`.
brazen_tensor bz_batch_item(brazen_tensor output, int batch, int item);

// ---- batches.c ----

// Sets `batch` and `batch_delay`, from the user's number or 0.
void bz_choose_batch(brazen_predictor *predictor, int asked);
// Sets `items`, by running the chosen plan, which is for several photos.
brazen_status bz_test_independence(brazen_predictor *predictor, bz_size photo, brazen_error *err);

// ---- choose.c ----

// For bz_recipe_sources, with a predictor as `user`. It chooses a plan, to see its outputs.
brazen_status bz_find_model_ports(void *user, const char *input, bz_size usual, bz_model_ports *out,
                                  brazen_error *err);
// The size at which the recipe, or the user, would have a photo run.
brazen_status bz_wanted_size(const brazen_predictor *predictor, bz_size photo, bz_size *out,
                             brazen_error *err);
// The batch that the model has baked in, or 0 if it takes any.
int64_t bz_fixed_batch(const brazen_predictor *predictor);
// The largest among the engine's plans for this device, or 0.
int64_t bz_largest_stored_batch(const brazen_predictor *predictor);
// Chooses the context's plan for photos of this size: one for `batch` of them, if it can be had.
brazen_status bz_choose_photo_plan(brazen_predictor *predictor, bz_size photo, int batch,
                                   brazen_error *err);

// ---- oddities.c ----

// Gives and forgets what the finished kernels have met, as an error.
brazen_status bz_report_oddities(brazen_predictor *predictor, brazen_error *err);
// The same for queued predictions, whose faults come first. It waits only if there is one.
brazen_status bz_report_earlier_oddities(brazen_predictor *predictor, brazen_error *err);

// ---- feed.c ----

typedef struct {
    const bz_recipe *recipe;
    bz_worker *worker;
    bz_mirror *memory; // BZ_MEMORY_COUNT of them
} bz_feeder;

// The kernels' name for a type, or -1 for one that pixels cannot have.
int bz_pixel_type(brazen_dtype dtype);
// Puts the frames into the input memory, as `port` lays it out, from place `item` of its batch on.
// With `fills_batch` they go to every later place too, so that none holds stale numbers.
brazen_status bz_feed_frames(const bz_feeder *feeder, const brazen_tensor *port,
                             const brazen_frame *frames, bz_placement placement, int item,
                             bool fills_batch, brazen_error *err);
