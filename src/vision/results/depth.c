// A depth map at the photo's size.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL, *filter = NULL;
    int metric = 0, align_corners = 0, choice = 0;
    BZ_TRY(bz_unpack_recipe(json, "result", err, "{s:s, s?s, s?b, s?s, s?b, s?s}", "kind", &kind,
                            "output", &out->outputs[0], "metric", &metric, "filter", &filter,
                            "align_corners", &align_corners, "colours", &out->colours));
    out->is_metric = metric;
    out->filter.align_corners = align_corners;
    BZ_TRY(bz_parse_filter(filter, &out->filter, err));
    BZ_TRY(bz_choose_word("result.colours", out->colours, BZ_DEPTH_COLOURS, &choice, err));
    return bz_require_member(out->outputs[0], "output", err);
}

static bool recognise(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members) {
    const brazen_tensor *output = bz_only_output(recipe, ports);
    if (!output || !bz_is_map_of(output->shape, bz_size_in(recipe, ports->input.shape)))
        return false;
    const brazen_shape shape = output->shape;
    if (shape.rank == 4 && shape.dims[1] != 1 && shape.dims[3] != 1) return false;
    *members = json_pack("{s:s}", "output", output->name);
    return true;
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    static const bz_map map = {"depth", 1, BRAZEN_F32};
    bz_depth_args args = {.extent = {job->photo.width, job->photo.height}};
    void *depth = NULL;
    BZ_TRY(bz_find_planes(job, job->recipe->outputs[0], 1, NULL, &args.map, err));
    BZ_TRY(bz_reserve_map(job, map, &depth, err));
    args.depth = depth;
    return bz_launch_pixels(job->worker, BZ_KERNEL_depth, &args.extent, err);
}

const bz_result_kind bz_depth_result = {.name = "depth",
                                        .id = BRAZEN_RESULT_DEPTH,
                                        .results = "depth",
                                        .needs_whole_photo = true,
                                        .parse = parse,
                                        .recognise = recognise,
                                        .finish = finish};
