// A picture of the photo's shape, and of its size times the model's scale. An upscaler sees the
// photo's own pixels, a tile at a time; any other model sees the whole photo, unless told to tile.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <string.h>

enum { USUAL_TILE = 512, UNSTATED = -1 };
// So many pixels along a tile's inner edges lack neighbours and are left out. As many again fade
// into the next tile, which hides what a model that looks further makes differently.
enum { WIDEST_MARGIN = 32, MARGINS_IN_A_TILE = 6 };

typedef struct {
    int tile;        // its side; 0 for never
    double range[2]; // the output's black and white; equal where they are the input's
} settings;

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL;
    settings chosen = {UNSTATED};
    BZ_TRY(bz_unpack_recipe(json, "result", err, "{s:s, s?s, s?i, s?[FF]}", "kind", &kind, "output",
                            &out->outputs[0], "tile", &chosen.tile, "range", &chosen.range[0],
                            &chosen.range[1]));
    if (chosen.tile < UNSTATED || chosen.tile > BZ_MAX_SIDE)
        return bz_fail(err, BRAZEN_BAD_MODEL, "result.tile is %d, expected 0 to %d", chosen.tile,
                       BZ_MAX_SIDE);
    if (json_object_get(json, "range") && chosen.range[0] == chosen.range[1])
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "result.range needs two different numbers, such as [0, 255]");
    memcpy(out->settings, &chosen, sizeof chosen);
    return bz_require_member(out->outputs[0], "output", err);
}

static bool recognise(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members) {
    const brazen_tensor *output = ports->outputs;
    if (ports->output_count != 1 ||
        !bz_is_map_of(output->shape, bz_size_in(recipe, ports->input.shape)))
        return false;
    const int channels = bz_map_grid(output->shape, recipe->layout).channels;
    if ((channels != 1 && channels != 3) ||
        !(bz_is_float(output->dtype) || output->dtype == BRAZEN_U8))
        return false;
    *members = json_pack("{s:s}", "output", output->name);
    return true;
}

// ---- Choosing a plan ----

typedef struct {
    bz_finishing job;
    settings chosen;
    const brazen_frame *frames;
    bz_grid output; // of the chosen plan, with no data
    int scale;      // 0 unless it is whole, and the same both ways
    bz_size size;   // of the picture
    bz_picture_args args;
    unsigned char *pixels; // on the device
} painter;

static brazen_status choose_plan(painter *p, bz_size size, brazen_error *err) {
    brazen_predictor *predictor = p->job.predictor;
    BZ_TRY(bz_start_plan(predictor, size, 1, err));
    const bz_plan *plan = bz_context_plan(predictor->context);
    const bz_size input = p->job.input =
        bz_size_in(&predictor->recipe, bz_pixel_port(predictor)->shape);
    p->job.outputs = plan->outputs;
    p->job.output_count = plan->output_count;
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_any_output(&p->job, p->job.recipe->outputs[0], &output, err));
    p->output = bz_map_grid(output->shape, predictor->recipe.layout);
    if (p->output.channels != 1 && p->output.channels != 3) p->output.channels = 0;
    BZ_TRY(bz_attach_grid(output, "a picture 1x3xHxW or 1x1xHxW", &p->output, err));
    p->scale = p->output.width / input.width;
    if (p->output.width != p->scale * input.width || p->output.height != p->scale * input.height)
        p->scale = 0;
    return BRAZEN_OK;
}

static bz_size padded_size(const bz_recipe *recipe, bz_size photo, int limit) {
    const int64_t multiple = bz_max(recipe->multiple, 1);
    return (bz_size){(int)bz_round_up(bz_min(photo.width, limit), multiple),
                     (int)bz_round_up(bz_min(photo.height, limit), multiple)};
}

// Only a plan shows the model's scale, so that of a tile is tried first.
static brazen_status choose_way(painter *p, bool *tiles, brazen_error *err) {
    const brazen_predictor *predictor = p->job.predictor;
    const bz_recipe *recipe = &predictor->recipe;
    const bz_size photo = p->job.photo, whole = padded_size(recipe, photo, INT32_MAX);
    const int tile = p->chosen.tile == UNSTATED ? USUAL_TILE : p->chosen.tile;
    const bool is_native = recipe->rule == BZ_NATIVE;
    BZ_TRY(choose_plan(p, is_native ? padded_size(recipe, photo, tile ? tile : INT32_MAX) : photo,
                       err));
    *tiles = p->scale && (p->chosen.tile > 0 || (tile && p->scale > 1));
    if (*tiles || !is_native) return BRAZEN_OK;
    BZ_TRY(choose_plan(p, whole, err));
    *tiles = p->scale && bz_same_size(p->job.input, whole); // one tile, padded and not stretched
    return BRAZEN_OK;
}

// ---- Painting ----

static void set_levels(painter *p, bool is_float) {
    const bz_recipe *recipe = &p->job.predictor->recipe;
    const double *range = p->chosen.range;
    for (int i = 0; i < 3; i++) {
        double gain = is_float ? 255 * recipe->std[i] : 1,
               bias = is_float ? 255 * recipe->mean[i] : 0;
        if (range[0] != range[1]) {
            gain = 255 / (range[1] - range[0]);
            bias = -range[0] * gain;
        }
        p->args.gain[i] = (float)gain;
        p->args.bias[i] = (float)bias;
    }
    p->args.bgr = recipe->bgr;
}

static brazen_status start_picture(painter *p, brazen_error *err) {
    const bz_size photo = p->job.photo, input = p->job.input;
    const double width = fmax(rint((double)photo.width * p->output.width / input.width), 1);
    const double height = fmax(rint((double)photo.height * p->output.height / input.height), 1);
    if (width * height > INT32_MAX)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the picture would be %.0fx%.0f, which is too large; crop the photo", width,
                       height);
    p->size = (bz_size){(int)width, (int)height};
    brazen_tensor image = {"image", BRAZEN_U8, BZ_SHAPE(p->size.height, p->size.width, 3)};
    if (p->output.channels == 1) image.shape = BZ_SHAPE(p->size.height, p->size.width);
    void *pixels = NULL;
    BZ_TRY(bz_reserve_result(&p->job, image, &pixels, err));
    p->args.picture = p->pixels = pixels;
    p->args.row_bytes = (int64_t)p->size.width * p->output.channels;
    p->args.oddities = bz_worker_oddities(p->job.worker);
    set_levels(p, p->output.type != BZ_PIXEL_U8);
    return BRAZEN_OK;
}

static brazen_status paint(painter *p, const bz_recipe *recipe, bz_placement placement,
                           brazen_error *err) {
    brazen_predictor *predictor = p->job.predictor;
    const bz_feeder feeder = {recipe, &predictor->worker, predictor->memory};
    brazen_tensor *outputs = NULL;
    BZ_TRY(bz_feed_frames(&feeder, bz_pixel_port(predictor), p->frames, placement, 0, true, err));
    BZ_TRY(bz_run_model(predictor, p->job.photo, false, &outputs, err));
    p->args.output = p->output;
    p->args.output.data =
        bz_find_port(outputs, p->job.output_count, p->job.recipe->outputs[0])->data;
    // A fade reads what is there, and so must not run twice.
    if (p->args.fade_width || p->args.fade_height) BZ_TRY(bz_submit(&predictor->worker, err));
    BZ_TRY(bz_launch_pixels(&predictor->worker, BZ_KERNEL_picture, &p->args.extent, err));
    return bz_submit(&predictor->worker, err);
}

// One tile along one axis, in the photo's pixels.
typedef struct {
    int start;      // of what the model sees
    int first, end; // of what is painted
    int fade;
} tile_span;

// The tile after `before`, which for the first is zeroed. The last one moves back to end with the
// photo.
static tile_span next_span(tile_span before, int tile, int length) {
    const int margin = (int)bz_min(WIDEST_MARGIN, tile / MARGINS_IN_A_TILE);
    const int fade = before.end ? margin : 0, first = before.end - fade;
    const int start = (int)bz_max(bz_min(first - margin, length - tile), 0);
    return (tile_span){start, first, start + tile >= length ? length : start + tile - margin, fade};
}

static brazen_status paint_tiles(painter *p, brazen_error *err) {
    const bz_size photo = p->job.photo, tile = p->job.input;
    const int scale = p->scale;
    bz_recipe unscaled = p->job.predictor->recipe;
    unscaled.filter = (bz_filter){.uint8 = true};
    for (tile_span down = {0}; down.end < photo.height;) {
        down = next_span(down, tile.height, photo.height);
        for (tile_span across = {0}; across.end < photo.width;) {
            across = next_span(across, tile.width, photo.width);
            p->args.extent =
                (bz_extent){(across.end - across.first) * scale, (down.end - down.first) * scale};
            p->args.map = (bz_affine){1, (float)((across.first - across.start) * scale), 1,
                                      (float)((down.first - down.start) * scale)};
            p->args.fade_width = across.fade * scale;
            p->args.fade_height = down.fade * scale;
            p->args.picture = p->pixels + (down.first * p->args.row_bytes +
                                           (int64_t)across.first * p->output.channels) *
                                              scale;
            BZ_TRY(paint(p, &unscaled,
                         (bz_placement){photo.width, photo.height, across.start, down.start,
                                        .repeats_edge = true},
                         err));
        }
        if (down.end < photo.height)
            BZ_TRY(bz_progress(&p->job.predictor->context->reporter, "running tiles", down.end,
                               photo.height, err));
    }
    return BRAZEN_OK;
}

static brazen_status paint_whole(painter *p, brazen_error *err) {
    p->args.extent = (bz_extent){p->size.width, p->size.height};
    p->args.map = bz_stretch_map(&p->output, p->size);
    return paint(p, &p->job.predictor->recipe,
                 (bz_placement){p->job.input.width, p->job.input.height}, err);
}

static brazen_status predict(const bz_finishing *job, const brazen_frame *frames,
                             brazen_error *err) {
    painter p = {*job, .frames = frames};
    memcpy(&p.chosen, job->recipe->settings, sizeof p.chosen);
    bool tiles = false;
    BZ_TRY(choose_way(&p, &tiles, err));
    BZ_TRY(start_picture(&p, err));
    BZ_TRY(tiles ? paint_tiles(&p, err) : paint_whole(&p, err));
    return bz_deliver_results(job, err);
}

const bz_result_kind bz_picture_result = {.name = "picture",
                                          .id = BRAZEN_RESULT_PICTURE,
                                          .results = "image",
                                          .needs_whole_photo = true,
                                          .parse = parse,
                                          .recognise = recognise,
                                          .predict = predict};
