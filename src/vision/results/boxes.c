// A detector's boxes, best first, with their masks and keypoints where it has them.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/box_formats.h"

#include <string.h>

enum { USUALLY_ENOUGH_BOXES = 128 }; // come to the host with their count, in one copy
enum { THREADS_FOR_AN_ORIENTED_BOX = 128 };

// ---- Reading the outputs ----

typedef struct {
    const bz_finishing *job;
    bz_box_settings chosen;
    bz_candidates_args decoding;
    bz_grid masks;
    int first_extra; // the channel of a row's first mask weight, or else keypoint
    bz_way_back back;

    int most;                                    // boxes that may be kept
    int count;                                   // rows of the results
    const bz_box_header *header, *device_header; // the first is the host's copy; the boxes follow
    float *mask_logits;                          // on the device
} detector;

// A row for each box, after any batch of 1. YOLO's output has a column for each instead.
static brazen_status find_rows(const detector *d, int slot, bz_grid *out, brazen_error *err) {
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_any_output(d->job, d->job->recipe->outputs[slot], &output, err));
    brazen_shape shape = output->shape;
    if (d->chosen.format == BZ_BOX_LISTS && slot != BZ_BOXES_OUTPUT)
        shape = BZ_SHAPE(bz_elements(shape), 1);
    if (shape.rank == 3 && shape.dims[0] == 1) shape = BZ_SHAPE(shape.dims[1], shape.dims[2]);
    const int rows = (int)shape.dims[0], columns = (int)shape.dims[1];
    *out =
        (bz_grid){.width = rows, .channels = columns, .channel_stride = 1, .place_stride = columns};
    if (d->chosen.format == BZ_YOLO)
        *out = (bz_grid){
            .width = columns, .channels = rows, .channel_stride = columns, .place_stride = 1};
    if (shape.rank != 2) out->channels = 0;
    return bz_attach_grid(output, "a detector's table", out, err);
}

// Prototypes to be weighed, or in lists each box's own probabilities [boxes,1,H,W].
static brazen_status find_masks(detector *d, brazen_error *err) {
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(d->job, d->job->recipe->outputs[BZ_MASKS_OUTPUT], &output, err));
    const int64_t *dims = output->shape.dims;
    if (d->chosen.format != BZ_BOX_LISTS)
        d->masks = bz_map_grid(output->shape, d->job->predictor->recipe.layout);
    else if (output->shape.rank == 4 && dims[0] == d->decoding.scores.width && dims[1] == 1)
        d->masks = bz_map_grid(BZ_SHAPE(1, dims[0], dims[2], dims[3]), "nchw");
    return bz_attach_grid(output, "prototypes 1xNxHxW, or in lists Nx1xHxW", &d->masks, err);
}

static brazen_status count_classes(detector *d, brazen_error *err) {
    static const int other_numbers[] = {
        [BZ_YOLO] = 4, [BZ_YOLOV5] = 5, [BZ_BOX_ROWS] = 6, [BZ_DETR] = 1, [BZ_DETR_SIGMOID] = 0};
    bz_candidates_args *args = &d->decoding;
    if (args->format == BZ_BOX_LISTS) return BRAZEN_OK;
    d->first_extra = args->scores.channels - d->masks.channels -
                     d->chosen.keypoints * d->chosen.keypoint_numbers - d->chosen.is_oriented;
    d->job->prediction->class_count = args->class_count =
        d->first_extra - other_numbers[args->format];
    if (args->format == BZ_BOX_ROWS ? args->class_count == 0 : args->class_count > 0)
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL,
                   "'%s' has %d numbers for each box, which does not fit the recipe's "
                   "result.format, result.masks, result.keypoints and result.oriented",
                   d->job->recipe->outputs[BZ_SCORES_OUTPUT], args->scores.channels);
}

static brazen_status find_outputs(detector *d, brazen_error *err) {
    const char *const *names = d->job->recipe->outputs;
    bz_candidates_args *args = &d->decoding;
    args->format = d->chosen.format;
    BZ_TRY(find_rows(d, BZ_SCORES_OUTPUT, &args->scores, err));
    args->boxes = args->classes = args->scores;
    if (names[BZ_BOXES_OUTPUT]) BZ_TRY(find_rows(d, BZ_BOXES_OUTPUT, &args->boxes, err));
    if (names[BZ_CLASSES_OUTPUT]) BZ_TRY(find_rows(d, BZ_CLASSES_OUTPUT, &args->classes, err));
    if (names[BZ_MASKS_OUTPUT]) BZ_TRY(find_masks(d, err));
    const int rows = args->scores.width;
    if (args->boxes.width != rows || args->classes.width != rows ||
        (names[BZ_BOXES_OUTPUT] && args->boxes.channels != 4))
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "each row of '%s' needs one box of 4 numbers, and in lists one class",
                       names[BZ_SCORES_OUTPUT]);
    BZ_TRY(count_classes(d, err));
    args->extent = (bz_extent){rows * (args->format == BZ_DETR_SIGMOID ? args->class_count : 1), 1};
    args->input = (bz_extent){d->job->input.width, d->job->input.height};
    args->is_oriented = d->chosen.is_oriented;
    args->threshold = (float)d->chosen.score;
    return BRAZEN_OK;
}

// As their authors do, YOLO's upright boxes are cut to the photo and others are not, and a
// letterbox is undone by one gain, that of the side that was not rounded.
static bz_way_back way_back(const bz_finishing *job, const bz_box_settings *chosen) {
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
                         chosen->format < BZ_DETR && !chosen->is_oriented};
}

// ---- Choosing ----

static brazen_status fetch_boxes(detector *d, bz_mirror *scratch, brazen_error *err) {
    bz_worker *worker = d->job->worker;
    const size_t at_once = (size_t)bz_min(d->most, USUALLY_ENOUGH_BOXES);
    d->header = scratch->host;
    BZ_TRY(bz_fetch(worker, scratch, sizeof *d->header + at_once * sizeof(bz_box), err));
    d->count = d->header->count;
    if (d->count <= USUALLY_ENOUGH_BOXES) return BRAZEN_OK;
    return bz_fetch(worker, scratch, sizeof *d->header + (size_t)d->count * sizeof(bz_box), err);
}

static bool makes_masks(const detector *d) {
    return d->masks.data && bz_wants_result(d->job, "masks");
}

// The scratch memory has the header, the kept boxes, the candidates, their ranks, the indices of
// those alive, and one mask's logits.
static brazen_status select_boxes(detector *d, brazen_error *err) {
    bz_worker *worker = d->job->worker;
    bz_candidates_args *decoding = &d->decoding;
    const int count = decoding->extent.width, rows = decoding->scores.width;
    const size_t places = (size_t)d->masks.width * (size_t)d->masks.height;
    const size_t bytes = sizeof(bz_box_header) +
                         (size_t)count * (2 * sizeof(bz_box) + sizeof(float) + sizeof(int)) +
                         places * sizeof(float);
    bz_mirror *scratch = NULL;
    BZ_TRY(bz_reserve_scratch(d->job, bytes, &scratch, err));
    d->count = d->most = d->chosen.most ? (int)bz_min(d->chosen.most, count) : rows;
    bz_select_boxes_args args = {.candidate_count = count,
                                 .most = d->most,
                                 .iou = (float)d->chosen.iou,
                                 .back = d->back,
                                 .header = scratch->device};
    decoding->oddities = bz_worker_oddities(worker);
    d->device_header = args.header;
    args.kept = (bz_box *)(args.header + 1);
    args.candidates = decoding->candidates = args.kept + count;
    args.ranks = decoding->ranks = (float *)(decoding->candidates + count);
    args.alive = (int *)(decoding->ranks + count);
    d->mask_logits = (float *)(args.alive + count);
    BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_candidates, &decoding->extent, err));
    if (d->chosen.is_oriented && args.iou < 1) {
        const bz_oriented_rivals_args search = {
            {worker->gpu ? THREADS_FOR_AN_ORIENTED_BOX : 1, count},
            args.candidates,
            args.ranks,
            args.iou};
        BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_oriented_rivals, &search.extent, err));
        args.iou = 1;
    }
    BZ_TRY(bz_launch_block(worker, BZ_KERNEL_select_boxes, &args.extent, err));
    return bz_keeps_results(d->job) && !makes_masks(d) ? BRAZEN_OK : fetch_boxes(d, scratch, err);
}

// ---- The results ----

// Where the host has fetched the boxes for itself, it also lists them.
static brazen_status add_boxes(const detector *d, brazen_error *err) {
    const bool are_kept = bz_keeps_results(d->job);
    bz_finishing job = *d->job;
    if (!are_kept) job.worker = &job.predictor->host;
    const brazen_tensor lists[] = {{"boxes", BRAZEN_F32, BZ_SHAPE(d->count, 4)},
                                   {"scores", BRAZEN_F32, BZ_SHAPE(d->count)},
                                   {"classes", BRAZEN_I32, BZ_SHAPE(d->count)},
                                   {"count", BRAZEN_I32}};
    void *memory[BZ_COUNT(lists)] = {0};
    for (int i = 0; i < BZ_COUNT(lists) - !are_kept; i++)
        BZ_TRY(bz_reserve_result(&job, lists[i], &memory[i], err));
    void *oriented = NULL;
    if (d->chosen.is_oriented)
        BZ_TRY(bz_reserve_result(
            &job, (brazen_tensor){"oriented", BRAZEN_F32, BZ_SHAPE(d->count, 5)}, &oriented, err));
    const bz_box_lists_args args = {.extent = {d->count + 1, 1},
                                    .header = are_kept ? d->device_header : d->header,
                                    .corners = memory[0],
                                    .scores = memory[1],
                                    .classes = memory[2],
                                    .count = memory[3],
                                    .oriented = oriented};
    return bz_launch_pixels(job.worker, BZ_KERNEL_box_lists, &args.extent, err);
}

static brazen_status add_keypoints(const detector *d, brazen_error *err) {
    const brazen_tensor result = {"keypoints", BRAZEN_F32,
                                  BZ_SHAPE(d->count, d->chosen.keypoints, 3)};
    void *keypoints = NULL;
    BZ_TRY(bz_reserve_result(d->job, result, &keypoints, err));
    const bz_keypoints_args args = {{d->chosen.keypoints, d->count},
                                    d->decoding.scores,
                                    d->first_extra + d->masks.channels,
                                    d->chosen.keypoint_numbers,
                                    d->device_header,
                                    d->back,
                                    keypoints};
    return bz_launch_pixels(d->job->worker, BZ_KERNEL_keypoints, &args.extent, err);
}

// From the photo's pixels, through the input's, to those of the model's masks.
static bz_affine map_to_masks(const detector *d) {
    const bz_way_back back = d->back;
    const float across = (float)d->masks.width / (float)d->job->input.width;
    const float down = (float)d->masks.height / (float)d->job->input.height;
    return (bz_affine){back.x_gain * across, (back.x_gain / 2 + back.left) * across - 0.5F,
                       back.y_gain * down, (back.y_gain / 2 + back.top) * down - 0.5F};
}

static brazen_status add_masks(const detector *d, brazen_error *err) {
    bz_worker *worker = d->job->worker;
    const bz_size photo = d->job->photo;
    const brazen_tensor result = {"masks", BRAZEN_BOOL,
                                  BZ_SHAPE(d->count, photo.height, photo.width)};
    void *masks = NULL;
    BZ_TRY(bz_reserve_result(d->job, result, &masks, err));
    const bz_box *boxes = bz_kept_boxes(d->header);
    const bz_extent coarse = {d->masks.width, d->masks.height};
    bz_mask_logits_args summing = {coarse, d->decoding.scores, d->masks, .first = d->first_extra,
                                   .logits = d->mask_logits};
    bz_mask_args args = {{photo.width, photo.height},
                         d->masks,
                         .threshold = 0.5F,
                         .map = map_to_masks(d),
                         .box = {0, 0, (float)photo.width, (float)photo.height}};
    for (int64_t i = 0; i < d->count; i++) {
        args.mask = (unsigned char *)masks + i * photo.width * photo.height;
        if (d->chosen.format == BZ_BOX_LISTS) {
            args.channel = boxes[i].row;
        } else {
            summing.row = boxes[i].row;
            BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_mask_logits, &summing.extent, err));
            args.scores = (bz_grid){d->mask_logits,   BZ_PIXEL_F32, coarse.width, coarse.height, 1,
                                    .place_stride = 1};
            args.threshold = 0;
            args.box = boxes[i];
        }
        BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_mask, &args.extent, err));
    }
    return BRAZEN_OK;
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    detector d = {job};
    memcpy(&d.chosen, job->recipe->settings, sizeof d.chosen);
    d.back = way_back(job, &d.chosen);
    BZ_TRY(find_outputs(&d, err));
    BZ_TRY(select_boxes(&d, err));
    BZ_TRY(add_boxes(&d, err));
    if (makes_masks(&d)) BZ_TRY(add_masks(&d, err));
    if (!d.chosen.keypoints || !bz_wants_result(job, "keypoints")) return BRAZEN_OK;
    return add_keypoints(&d, err);
}

const bz_result_kind bz_boxes_result = {.name = "boxes",
                                        .id = BRAZEN_RESULT_BOXES,
                                        .results =
                                            "boxes, scores, classes, masks, keypoints, oriented",
                                        .parse = bz_parse_boxes,
                                        .recognise = bz_recognise_boxes,
                                        .finish = finish};
