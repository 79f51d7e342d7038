// A class for each pixel, and each class's share of the photo.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <stdlib.h>

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL;
    int align_corners = 0;
    BZ_TRY(bz_unpack_recipe(json, "result", err, "{s:s, s?s, s?b}", "kind", &kind, "output",
                            &out->outputs[0], "align_corners", &align_corners));
    out->filter.align_corners = align_corners;
    return bz_require_member(out->outputs[0], "output", err);
}

// One channel may be depth, three a picture, and a coarse map a backbone's features. A second
// output of the same shape is a head for training, as torchvision's `aux` is.
static bool recognise(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members) {
    const brazen_tensor *output = ports->outputs;
    const bz_size input = bz_size_in(recipe, ports->input.shape);
    if (!ports->output_count || !bz_is_map_of(output->shape, input)) return false;
    for (int i = 1; i < ports->output_count; i++)
        if (!bz_same_shape(output[i].shape, output->shape)) return false;
    const bz_grid grid = bz_map_grid(output->shape, recipe->layout);
    const bool fits = bz_is_float(output->dtype) ? grid.channels != 1 && grid.channels != 3
                                                 : grid.channels == 1 && output->dtype != BRAZEN_U8;
    if (!fits || grid.width * 4 < input.width) return false;
    *members = json_pack("{s:s}", "output", output->name);
    return true;
}

static int by_count(const void *left, const void *right, void *counts) {
    const int a = *(const int *)left, b = *(const int *)right;
    const int64_t gap = ((const int64_t *)counts)[b] - ((const int64_t *)counts)[a];
    return gap > 0 ? 1 : gap < 0 ? -1 : a - b;
}

static brazen_status add_shares(const bz_finishing *job, brazen_tensor segments,
                                brazen_error *err) {
    const bool is_wide = segments.dtype == BRAZEN_U16;
    const int limit = (is_wide ? UINT16_MAX : UINT8_MAX) + 1;
    const int64_t pixels = bz_elements(segments.shape);
    int64_t *counts = BZ_NEW(&job->predictor->scratch, int64_t, limit);
    if (!counts) return bz_out_of_memory(err);
    for (int64_t i = 0; i < pixels; i++)
        counts[is_wide ? ((uint16_t *)segments.data)[i] : ((uint8_t *)segments.data)[i]]++;
    int present = 0;
    for (int i = 0; i < limit; i++) present += counts[i] > 0;
    int *classes = BZ_NEW(&job->prediction->arena, int, present);
    float *shares = BZ_NEW(&job->prediction->arena, float, present);
    BZ_TRY(bz_add_result(job, (brazen_tensor){"classes", BRAZEN_I32, BZ_SHAPE(present), classes},
                         err));
    BZ_TRY(
        bz_add_result(job, (brazen_tensor){"shares", BRAZEN_F32, BZ_SHAPE(present), shares}, err));
    for (int i = 0, place = 0; i < limit; i++)
        if (counts[i]) classes[place++] = i;
    qsort_r(classes, (size_t)present, sizeof *classes, by_count, counts);
    for (int i = 0; i < present; i++)
        shares[i] = (float)((double)counts[classes[i]] / (double)pixels);
    return BRAZEN_OK;
}

static brazen_status describe_scores(const bz_finishing *job, bz_segments_args *args,
                                     brazen_error *err) {
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_any_output(job, job->recipe->outputs[0], &output, err));
    bz_grid *scores = &args->scores;
    *scores = bz_map_grid(output->shape, job->predictor->recipe.layout);
    args->holds_classes = !bz_is_float(output->dtype);
    if (scores->channels > (args->holds_classes ? 1 : UINT16_MAX)) scores->channels = 0;
    BZ_TRY(bz_attach_grid(output, "scores 1xCLASSESxHxW, or classes 1xHxW", scores, err));
    args->threshold = bz_gives_probabilities(job, output->name) ? 0.5F : 0;
    args->is_wide =
        args->holds_classes ? scores->type != BZ_PIXEL_U8 : scores->channels > UINT8_MAX + 1;
    args->map = bz_stretch_map(scores, job->photo);
    if (job->recipe->filter.align_corners)
        args->map = (bz_affine){
            .x_scale = (float)(scores->width - 1) / (float)bz_max(job->photo.width - 1, 1),
            .y_scale = (float)(scores->height - 1) / (float)bz_max(job->photo.height - 1, 1)};
    job->prediction->class_count = args->holds_classes ? 0 : (int)bz_max(scores->channels, 2);
    return BRAZEN_OK;
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    bz_segments_args args = {.oddities = bz_worker_oddities(job->worker)};
    BZ_TRY(describe_scores(job, &args, err));
    args.extent = (bz_extent){args.scores.width, args.scores.height};
    bz_mirror *scratch = NULL;
    const size_t places = (size_t)args.extent.width * (size_t)args.extent.height;
    BZ_TRY(bz_reserve_scratch(job, places * sizeof(int), &scratch, err));
    args.winners = scratch->device;
    BZ_TRY(bz_launch_pixels(job->worker, BZ_KERNEL_winners, &args.extent, err));

    const bz_map map = {"segments", 1, args.is_wide ? BRAZEN_U16 : BRAZEN_U8};
    args.extent = (bz_extent){job->photo.width, job->photo.height};
    BZ_TRY(bz_reserve_map(job, map, &args.segments, err));
    BZ_TRY(bz_launch_pixels(job->worker, BZ_KERNEL_segments, &args.extent, err));
    if (bz_keeps_results(job) ||
        !(bz_wants_result(job, "classes") || bz_wants_result(job, "shares")))
        return BRAZEN_OK;
    BZ_TRY(bz_deliver_results(job, err));
    BZ_TRY(bz_wait_for_worker(job->worker, err));
    return add_shares(job, job->prediction->results.items[0], err);
}

const bz_result_kind bz_segments_result = {.name = "segments",
                                           .id = BRAZEN_RESULT_SEGMENTS,
                                           .results = "segments, classes, shares",
                                           .needs_whole_photo = true,
                                           .parse = parse,
                                           .recognise = recognise,
                                           .finish = finish};
