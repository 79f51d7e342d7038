// Kinds of result. A new one is a file here with a bz_result_kind, and a row in results.c.
#pragma once

#include "vision/named_recipes.h"
#include "vision/worker.h"

// One photo's share of a run of the model, which is to become results.
typedef struct {
    brazen_predictor *predictor;
    bz_worker *worker; // the predictor's, or the host where that has the outputs
    brazen_prediction *prediction;
    const bz_result_recipe *recipe;
    const brazen_tensor *outputs; // of the plan, with a batch of 1; the next run replaces them
    int output_count;
    bz_size photo, input;
    bz_placement placement; // of the photo in the input
    int crop_index;         // counts the runs of one photo, where the kind reads every crop
} bz_finishing;

typedef struct bz_result_kind {
    const char *name; // in recipes
    brazen_result_kind id;
    const char *results; // their names (base/words.h); NULL where they are the model's
    // Its work is small. So where the results are for the host, a batch's outputs go there at once.
    bool is_finished_on_host;
    bool ends_plan;         // the recipe's outputs are inner values, where a photo's plan ends
    bool reads_every_crop;  // any other kind gets the middle one
    bool needs_whole_photo; // so that a recipe cannot crop

    // Reads a recipe's "result", whose member "kind" it must also accept.
    brazen_status (*parse)(const json_t *json, bz_result_recipe *out, brazen_error *err);
    // Optional. Whether a model's outputs have this kind's shapes. If so it sets `*members` to
    // those of the result but for "kind", or to NULL when memory runs out.
    bool (*recognise)(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members);
    brazen_status (*finish)(const bz_finishing *job, brazen_error *err);
    // In place of `finish`, for a kind that chooses its plans and runs the model itself. `job` has
    // only the predictor, its worker, the prediction, the recipe and the photo's size.
    brazen_status (*predict)(const bz_finishing *job, const brazen_frame *frames,
                             brazen_error *err);
} bz_result_kind;

extern const bz_result_kind bz_tensors_result, bz_classes_result, bz_depth_result,
    bz_geometry_result, bz_boxes_result, bz_segments_result, bz_picture_result, bz_embedding_result;

// Those that the kind "auto" may turn out to be.
#define BZ_AUTO_RESULT_KINDS "classes depth"

// Fills `recipe->result`, once the rest of the recipe is there.
brazen_status bz_parse_result(const json_t *json, bz_recipe *recipe, brazen_error *err);
// The "result" of the first of `kinds` (base/words.h) that the outputs fit, or else of tensors.
// NULL when out of memory.
json_t *bz_recognise_result(const char *kinds, const bz_recipe *recipe,
                            const bz_model_ports *ports);

// Gives each of the plan's outputs memory, as bz_run_model says.
brazen_status bz_place_outputs(brazen_predictor *predictor, brazen_tensor *outputs, int count,
                               bool to_host, brazen_error *err);
// Gives `job` its place's share of the run's `outputs`, and finishes it.
brazen_status bz_finish_item(bz_finishing *job, const brazen_tensor *outputs, int item,
                             brazen_error *err);

// ---- Which results are made, and where (placing.c) ----

// Sets `wanted_results`, from the user's list or NULL.
brazen_status bz_choose_results(brazen_predictor *predictor, const char *names, brazen_error *err);
// A kind may leave out the others, to save time.
bool bz_wants_result(const bz_finishing *job, const char *name);
// Fails if a wanted one is not there.
brazen_status bz_drop_unwanted_results(const brazen_predictor *predictor,
                                       brazen_prediction *prediction, brazen_error *err);
// Whether the results stay on the device, and so have sizes that do not depend on data.
bool bz_keeps_results(const bz_finishing *job);

// Adds a result, and sets `*written` to where the job's worker is to write it.
brazen_status bz_reserve_result(const bz_finishing *job, brazen_tensor result, void **written,
                                brazen_error *err);
// Once their kernels are launched, takes those results to where they belong by the next wait.
brazen_status bz_deliver_results(const bz_finishing *job, brazen_error *err);

// ---- For the kinds ----

#define BZ_DEPTH_COLOURS "spectral, inferno"

brazen_status bz_require_member(const char *value, const char *member, brazen_error *err);
// The model's only output, if that holds floats and has the input's batch first; else NULL.
const brazen_tensor *bz_only_output(const bz_recipe *recipe, const bz_model_ports *ports);
// A floating-point output that is not empty.
brazen_status bz_find_output(const bz_finishing *job, const char *name, const brazen_tensor **out,
                             brazen_error *err);
// Whether the builder saw this output end in a softmax or a sigmoid.
bool bz_gives_probabilities(const bz_finishing *job, const char *output);
// For one that the host has made. A NULL name or data means that memory ran out.
brazen_status bz_add_result(const bz_finishing *job, brazen_tensor tensor, brazen_error *err);

// ---- Maps: outputs that are pictures of the input, and results of the photo's size (maps.c) ----

// Whether two of its last axes have the input's proportions, at a scale of 1/32 to 8.
bool bz_is_map_of(brazen_shape shape, bz_size input);

// An output's planes, with the filters that take them to the photo's size. With `like`, the output
// must be of its size, and shares its filters.
brazen_status bz_find_planes(const bz_finishing *job, const char *name, int channels,
                             const bz_planes *like, bz_planes *out, brazen_error *err);

// A result [H,W], or [H,W,channels] for more than one, that a kernel writes.
typedef struct {
    const char *name;
    int channels;
    brazen_dtype dtype;
} bz_map;
brazen_status bz_reserve_map(const bz_finishing *job, bz_map map, void **written,
                             brazen_error *err);

// ---- Grids: outputs of any type and layout, for result_kernels.cuh (grids.c) ----

brazen_status bz_find_any_output(const bz_finishing *job, const char *name,
                                 const brazen_tensor **out, brazen_error *err);
// A map's sizes and strides, with its channels last if the input's are. Zeroed if it is no map.
bz_grid bz_map_grid(brazen_shape shape, const char *input_layout);
// Gives the grid its output's data. Fails, saying what was `expected`, if it has no channels.
brazen_status bz_attach_grid(const brazen_tensor *output, const char *expected, bz_grid *grid,
                             brazen_error *err);
// For a grid that is resized to `size`, with pixels at their centres.
bz_affine bz_stretch_map(const bz_grid *grid, bz_size size);

// The kind's own memory, until the next photo's finishing.
brazen_status bz_reserve_scratch(const bz_finishing *job, size_t bytes, bz_mirror **out,
                                 brazen_error *err);
