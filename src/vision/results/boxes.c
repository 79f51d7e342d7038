// A detector's boxes, best first, with their masks and keypoints where it has them.
#include "base/shape.h"
#include "base/words.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <string.h>

#define FORMATS "yolo, yolov5, rows, detr, detr_sigmoid"
enum { OUTPUT, BOXES, PROTOTYPES };
enum { USUALLY_ENOUGH_BOXES = 128 }; // come to the host with their count, in one copy

// Each format's defaults are its authors'.
static const struct {
    int box_numbers; // in a row, before the classes' scores
    double score, iou;
} formats[] = {[BZ_YOLO] = {4, 0.25, 0.7},
               [BZ_YOLOV5] = {5, 0.25, 0.45},
               [BZ_BOX_ROWS] = {6, 0.25, 1},
               [BZ_DETR] = {0, 0.5, 1},
               [BZ_DETR_SIGMOID] = {0, 0.5, 1}};

typedef struct {
    int format, most; // `most` is 0 for no limit
    int keypoints, keypoint_numbers;
    double score, iou;
} settings;

// ---- The recipe ----

static brazen_status check_settings(const settings *chosen, const bz_result_recipe *recipe,
                                    brazen_error *err) {
    if (!(chosen->score >= 0 && chosen->score <= 1 && chosen->iou >= 0 && chosen->iou <= 1))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "result.score is %g and result.iou %g, expected 0 to 1", chosen->score,
                       chosen->iou);
    if (chosen->most < 0) return bz_fail(err, BRAZEN_BAD_MODEL, "result.most is negative");
    if (chosen->keypoints < 0 || chosen->keypoints > BZ_MAX_SIDE || chosen->keypoint_numbers < 2 ||
        chosen->keypoint_numbers > 3)
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "result.keypoints must be their number and 2 or 3, such as [17, 3]");
    const bool is_detr = chosen->format >= BZ_DETR;
    if (is_detr ? chosen->keypoints || recipe->outputs[PROTOTYPES] : recipe->outputs[BOXES] != NULL)
        return bz_fail(
            err, BRAZEN_BAD_MODEL,
            "result.boxes is only for DETR's formats, and masks and keypoints for the others");
    if (is_detr) BZ_TRY(bz_require_member(recipe->outputs[BOXES], "boxes", err));
    return bz_require_member(recipe->outputs[OUTPUT], "output", err);
}

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL, *format = NULL;
    settings chosen = {.keypoint_numbers = 3, .score = NAN, .iou = NAN};
    BZ_TRY(bz_unpack_recipe(json, "result", err, "{s:s, s?s, s?s, s?s, s?s, s?[ii], s?F, s?F, s?i}",
                            "kind", &kind, "format", &format, "output", &out->outputs[OUTPUT],
                            "boxes", &out->outputs[BOXES], "masks", &out->outputs[PROTOTYPES],
                            "keypoints", &chosen.keypoints, &chosen.keypoint_numbers, "score",
                            &chosen.score, "iou", &chosen.iou, "most", &chosen.most));
    BZ_TRY(bz_choose_word("result.format", format, FORMATS, &chosen.format, err));
    if (isnan(chosen.score)) chosen.score = formats[chosen.format].score;
    if (isnan(chosen.iou)) chosen.iou = formats[chosen.format].iou;
    memcpy(out->settings, &chosen, sizeof chosen);
    return check_settings(&chosen, out, err);
}

// Whether `count` is that of the cells in YOLO's grids, whose strides run from 4 or 8 to 32 or 64.
static bool counts_cells(int64_t count, bz_size input) {
    for (int finest = 4; finest <= 8; finest *= 2) {
        int64_t cells = 0;
        for (int stride = finest; stride <= 64; stride *= 2) {
            cells += bz_ceil_div(input.width, stride) * bz_ceil_div(input.height, stride);
            if (stride >= 32 && cells == count) return true;
        }
    }
    return false;
}

// -1 for a row for each cell, which may be YOLOX's, with boxes that are not yet decoded.
static int recognise_format(brazen_shape shape, int64_t mask_weights, bz_size input) {
    const int64_t rows = shape.dims[1], columns = shape.dims[2];
    if (counts_cells(columns, input) && rows > 4 + mask_weights) return BZ_YOLO;
    if (rows % 3 == 0 && counts_cells(rows / 3, input)) return BZ_YOLOV5;
    if (counts_cells(rows, input)) return -1;
    if (columns == 6 + mask_weights || (columns > 6 && columns < rows)) return BZ_BOX_ROWS;
    return columns > rows && rows > 4 + mask_weights ? BZ_YOLO : -1;
}

static bool recognise(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members) {
    const brazen_tensor *output = ports->outputs,
                        *prototypes = ports->output_count == 2 ? output + 1 : NULL;
    if (ports->output_count < 1 || ports->output_count > 2 || output->shape.rank != 3 ||
        !bz_is_float(output->dtype) || (prototypes && prototypes->shape.rank != 4))
        return false;
    const int weights = prototypes ? bz_map_grid(prototypes->shape, recipe->layout).channels : 0;
    const int format =
        recognise_format(output->shape, weights, bz_size_in(recipe, ports->input.shape));
    if (format < 0) return false;
    size_t length = 0;
    const char *word = bz_word_at(FORMATS, format, &length);
    *members = json_pack("{s:s%, s:s, s:s*}", "format", word, length, "output", output->name,
                         "masks", prototypes ? prototypes->name : NULL);
    return true;
}

// ---- Reading the outputs ----

typedef struct {
    const bz_finishing *job;
    settings chosen;
    bz_candidates_args decoding;
    bz_grid prototypes;
    int first_extra; // the channel of a row's first mask weight, or else keypoint
    bz_way_back back;

    int count;
    const bz_box *boxes, *device_boxes;
    float *mask_logits; // on the device
} detector;

static brazen_status find_rows(const detector *d, int slot, bz_grid *out, brazen_error *err) {
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(d->job, d->job->recipe->outputs[slot], &output, err));
    const int64_t *dims = output->shape.dims;
    *out = (bz_grid){0};
    if (output->shape.rank == 3 && d->chosen.format == BZ_YOLO)
        *out = (bz_grid){.width = (int)dims[2],
                         .channels = (int)dims[1],
                         .channel_stride = dims[2],
                         .place_stride = 1};
    else if (output->shape.rank == 3)
        *out = (bz_grid){.width = (int)dims[1],
                         .channels = (int)dims[2],
                         .channel_stride = 1,
                         .place_stride = dims[2]};
    return bz_attach_grid(output, "a detector's three axes", out, err);
}

static brazen_status find_outputs(detector *d, brazen_error *err) {
    const bz_finishing *job = d->job;
    bz_candidates_args *args = &d->decoding;
    const int format = args->format = d->chosen.format;
    BZ_TRY(find_rows(d, OUTPUT, &args->scores, err));
    BZ_TRY(find_rows(d, format >= BZ_DETR ? BOXES : OUTPUT, &args->boxes, err));
    if (job->recipe->outputs[PROTOTYPES]) {
        const brazen_tensor *output = NULL;
        BZ_TRY(bz_find_output(job, job->recipe->outputs[PROTOTYPES], &output, err));
        d->prototypes = bz_map_grid(output->shape, job->predictor->recipe.layout);
        BZ_TRY(bz_attach_grid(output, "the masks' prototypes 1xNxHxW", &d->prototypes, err));
    }
    d->first_extra = args->scores.channels - d->prototypes.channels -
                     d->chosen.keypoints * d->chosen.keypoint_numbers;
    args->class_count = d->first_extra - formats[format].box_numbers - (format == BZ_DETR);
    if (format >= BZ_DETR && (args->boxes.channels != 4 || args->boxes.width != args->scores.width))
        return bz_fail(err, BRAZEN_BAD_MODEL, "'%s' must have 4 numbers for each row of '%s'",
                       job->recipe->outputs[BOXES], job->recipe->outputs[OUTPUT]);
    if (format == BZ_BOX_ROWS ? args->class_count != 0 : args->class_count < 1)
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "'%s' has %d numbers for each box, which does not fit the recipe's "
                       "result.format, result.masks and result.keypoints",
                       job->recipe->outputs[OUTPUT], args->scores.channels);
    args->extent =
        (bz_extent){args->scores.width * (format == BZ_DETR_SIGMOID ? args->class_count : 1), 1};
    args->input = (bz_extent){job->input.width, job->input.height};
    args->threshold = (float)d->chosen.score;
    job->prediction->class_count = args->class_count;
    return BRAZEN_OK;
}

// As their authors do, YOLO's boxes are cut to the photo and DETR's are not, and a letterbox is
// undone by one gain, that of the side that was not rounded.
static bz_way_back way_back(const bz_finishing *job, int format) {
    const bz_placement place = job->placement;
    double across = (double)place.resized_width / job->photo.width;
    double down = (double)place.resized_height / job->photo.height;
    if (job->predictor->recipe.rule == BZ_LETTERBOX) {
        const double fitted = fmin((double)job->input.width / job->photo.width,
                                   (double)job->input.height / job->photo.height);
        across = down = fmin(fitted, fmax(across, down));
    }
    return (bz_way_back){(float)-place.left,
                         (float)-place.top,
                         (float)across,
                         (float)down,
                         {job->photo.width, job->photo.height},
                         format < BZ_DETR};
}

// ---- Choosing ----

static brazen_status fetch_boxes(detector *d, bz_mirror *scratch, int capacity, brazen_error *err) {
    brazen_predictor *predictor = d->job->predictor;
    const bz_box_header *header = scratch->host;
    const size_t at_once = (size_t)bz_min(capacity, USUALLY_ENOUGH_BOXES);
    BZ_TRY(bz_check_scratch(predictor, sizeof *header + at_once * sizeof(bz_box), err));
    if (header->oddities.is_not_probability)
        return bz_fail(
            err, BRAZEN_BAD_MODEL,
            "'%s' has scores above 1, so it is not laid out as the recipe's result says; "
            "a pose model needs result.keypoints, such as [17, 3]",
            d->job->recipe->outputs[OUTPUT]);
    d->count = header->count;
    d->boxes = (const bz_box *)(header + 1);
    if (d->count <= USUALLY_ENOUGH_BOXES) return BRAZEN_OK;
    return bz_fetch(&predictor->worker, scratch, sizeof *header + (size_t)d->count * sizeof(bz_box),
                    err);
}

// The scratch memory has the header, the kept boxes, the candidates, their ranks, the indices of
// those alive, and one mask's logits.
static brazen_status select_boxes(detector *d, brazen_error *err) {
    bz_worker *worker = &d->job->predictor->worker;
    bz_candidates_args *decoding = &d->decoding;
    const int count = decoding->extent.width, rows = decoding->scores.width;
    const size_t places = (size_t)d->prototypes.width * (size_t)d->prototypes.height;
    const size_t bytes = sizeof(bz_box_header) +
                         (size_t)count * (2 * sizeof(bz_box) + sizeof(float) + sizeof(int)) +
                         places * sizeof(float);
    bz_mirror *scratch = NULL;
    BZ_TRY(bz_reserve_scratch(d->job->predictor, bytes, &scratch, err));
    bz_select_boxes_args args = {.extent = {worker->gpu ? BZ_BLOCK_THREADS : 1, 1},
                                 .candidate_count = count,
                                 .most = d->chosen.most ? (int)bz_min(d->chosen.most, count) : rows,
                                 .iou = (float)d->chosen.iou,
                                 .back = d->back,
                                 .header = scratch->device};
    decoding->oddities = &args.header->oddities;
    d->device_boxes = args.kept = (bz_box *)(args.header + 1);
    args.candidates = decoding->candidates = args.kept + count;
    args.ranks = decoding->ranks = (float *)(decoding->candidates + count);
    args.alive = (int *)(decoding->ranks + count);
    d->mask_logits = (float *)(args.alive + count);
    BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_candidates, &decoding->extent, err));
    BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_select_boxes, &args.extent, err));
    return fetch_boxes(d, scratch, count, err);
}

// ---- The results ----

static brazen_status add_boxes(const detector *d, brazen_error *err) {
    bz_arena *arena = &d->job->prediction->arena;
    float *corners = BZ_NEW(arena, float, 4L * d->count), *scores = BZ_NEW(arena, float, d->count);
    int *classes = BZ_NEW(arena, int, d->count);
    BZ_TRY(bz_add_result(
        d->job, (brazen_tensor){"boxes", BRAZEN_F32, BZ_SHAPE(d->count, 4), corners}, err));
    BZ_TRY(bz_add_result(d->job, (brazen_tensor){"scores", BRAZEN_F32, BZ_SHAPE(d->count), scores},
                         err));
    BZ_TRY(bz_add_result(d->job,
                         (brazen_tensor){"classes", BRAZEN_I32, BZ_SHAPE(d->count), classes}, err));
    for (int64_t i = 0; i < d->count; i++) {
        const bz_box *box = &d->boxes[i];
        memcpy(corners + 4 * i, (float[]){box->x0, box->y0, box->x1, box->y1}, 4 * sizeof *corners);
        scores[i] = box->score;
        classes[i] = box->class_index;
    }
    return BRAZEN_OK;
}

static brazen_status add_keypoints(const detector *d, brazen_error *err) {
    const brazen_tensor result = {"keypoints", BRAZEN_F32,
                                  BZ_SHAPE(d->count, d->chosen.keypoints, 3)};
    void *keypoints = NULL;
    BZ_TRY(bz_reserve_result(d->job, result, 0, &keypoints, err));
    if (!d->count) return BRAZEN_OK;
    const bz_keypoints_args args = {{d->chosen.keypoints, d->count},
                                    d->decoding.scores,
                                    d->first_extra + d->prototypes.channels,
                                    d->chosen.keypoint_numbers,
                                    d->device_boxes,
                                    d->back,
                                    keypoints};
    BZ_TRY(bz_launch_pixels(&d->job->predictor->worker, BZ_KERNEL_keypoints, &args.extent, err));
    return bz_fetch_maps(d->job, 1, err);
}

// From the photo's pixels, through the input's, to the prototypes'.
static bz_affine map_to_prototypes(const detector *d) {
    const bz_way_back back = d->back;
    const float across = (float)d->prototypes.width / (float)d->job->input.width;
    const float down = (float)d->prototypes.height / (float)d->job->input.height;
    return (bz_affine){back.x_gain * across, (back.x_gain / 2 + back.left) * across - 0.5F,
                       back.y_gain * down, (back.y_gain / 2 + back.top) * down - 0.5F};
}

static brazen_status add_masks(const detector *d, brazen_error *err) {
    bz_worker *worker = &d->job->predictor->worker;
    const bz_size photo = d->job->photo;
    const bz_extent coarse = {d->prototypes.width, d->prototypes.height};
    const brazen_tensor result = {"masks", BRAZEN_BOOL,
                                  BZ_SHAPE(d->count, photo.height, photo.width)};
    void *masks = NULL;
    BZ_TRY(bz_reserve_result(d->job, result, 0, &masks, err));
    const bz_grid logits = {d->mask_logits,   BZ_PIXEL_F32, coarse.width, coarse.height, 1,
                            .place_stride = 1};
    for (int64_t i = 0; i < d->count; i++) {
        const bz_mask_logits_args summing = {coarse,          d->decoding.scores, d->prototypes,
                                             d->boxes[i].row, d->first_extra,     d->mask_logits};
        const bz_mask_args cutting = {{photo.width, photo.height},
                                      logits,
                                      map_to_prototypes(d),
                                      d->boxes[i],
                                      (unsigned char *)masks + i * photo.width * photo.height};
        BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_mask_logits, &summing.extent, err));
        BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_mask, &cutting.extent, err));
    }
    return d->count ? bz_fetch_maps(d->job, 1, err) : BRAZEN_OK;
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    detector d = {job};
    memcpy(&d.chosen, job->recipe->settings, sizeof d.chosen);
    d.back = way_back(job, d.chosen.format);
    BZ_TRY(find_outputs(&d, err));
    BZ_TRY(select_boxes(&d, err));
    BZ_TRY(add_boxes(&d, err));
    if (d.prototypes.data) BZ_TRY(add_masks(&d, err));
    return d.chosen.keypoints ? add_keypoints(&d, err) : BRAZEN_OK;
}

const bz_result_kind bz_boxes_result = {.name = "boxes",
                                        .id = BRAZEN_RESULT_BOXES,
                                        .device_outputs = PROTOTYPES + 1,
                                        .parse = parse,
                                        .recognise = recognise,
                                        .finish = finish};
