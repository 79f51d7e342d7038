#include "vision/results/box_formats.h"

#include "base/json.h"
#include "base/shape.h"
#include "base/true_shape.h"
#include "base/words.h"

#include <string.h>

#define FORMATS "yolo, yolov5, rows, lists, detr, detr_sigmoid"

// Each format's defaults are its authors'.
static const struct {
    double score, iou;
} formats[] = {[BZ_YOLO] = {0.25, 0.7},   [BZ_YOLOV5] = {0.25, 0.45}, [BZ_BOX_ROWS] = {0.25, 1},
               [BZ_BOX_LISTS] = {0.5, 1}, [BZ_DETR] = {0.5, 1},       [BZ_DETR_SIGMOID] = {0.5, 1}};

static brazen_status check_settings(const bz_box_settings *chosen, const bz_result_recipe *recipe,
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
    const char *const *outputs = recipe->outputs;
    const bool has_rows = chosen->format <= BZ_BOX_ROWS, has_lists = chosen->format == BZ_BOX_LISTS;
    const char *stray = NULL;
    if (has_rows && outputs[BZ_BOXES_OUTPUT]) stray = "boxes";
    if (!has_rows && chosen->keypoints) stray = "keypoints";
    if (chosen->is_oriented && (!has_rows || chosen->keypoints || outputs[BZ_MASKS_OUTPUT]))
        stray = "oriented";
    if (!has_lists && outputs[BZ_CLASSES_OUTPUT]) stray = "classes";
    if (chosen->format >= BZ_DETR && outputs[BZ_MASKS_OUTPUT]) stray = "masks";
    if (stray)
        return bz_fail(err, BRAZEN_BAD_MODEL, "result.%s does not go with this result.format",
                       stray);
    if (!has_rows) BZ_TRY(bz_require_member(outputs[BZ_BOXES_OUTPUT], "boxes", err));
    if (has_lists) BZ_TRY(bz_require_member(outputs[BZ_CLASSES_OUTPUT], "classes", err));
    return bz_require_member(outputs[BZ_SCORES_OUTPUT], "output", err);
}

brazen_status bz_parse_boxes(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL, *format = NULL;
    bz_box_settings chosen = {.keypoint_numbers = 3, .score = NAN, .iou = NAN};
    BZ_TRY(bz_unpack_recipe(
        json, "result", err, "{s:s, s?s, s?s, s?s, s?s, s?s, s?[ii], s?F, s?F, s?i, s?b}", "kind",
        &kind, "format", &format, "output", &out->outputs[BZ_SCORES_OUTPUT], "boxes",
        &out->outputs[BZ_BOXES_OUTPUT], "masks", &out->outputs[BZ_MASKS_OUTPUT], "classes",
        &out->outputs[BZ_CLASSES_OUTPUT], "keypoints", &chosen.keypoints, &chosen.keypoint_numbers,
        "score", &chosen.score, "iou", &chosen.iou, "most", &chosen.most, "oriented",
        &chosen.is_oriented));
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

// Which member an output is among lists of `count` boxes. A batch of 1 may come first.
static const char *list_member(const brazen_tensor *output, int64_t count) {
    const brazen_shape shape = output->shape;
    const bool is_float = bz_is_float(output->dtype);
    if (shape.rank == 4)
        return is_float && shape.dims[0] == count && shape.dims[1] == 1 ? "masks" : NULL;
    if (bz_elements(shape) == count) return is_float ? "output" : "classes";
    return is_float && bz_elements(shape) == 4 * count && shape.dims[shape.rank - 1] == 4 ? "boxes"
                                                                                          : NULL;
}

// torchvision's outputs, or those of TensorRT's EfficientNMS, whose count adds nothing since the
// rows past it score 0.
static bool recognise_lists(const brazen_tensor *outputs, int output_count, json_t **members) {
    int64_t count = 0;
    for (int i = 0; i < output_count; i++)
        if (!bz_is_float(outputs[i].dtype)) count = bz_max(count, bz_elements(outputs[i].shape));
    *members = json_pack("{s:s}", "format", "lists");
    bool fits = count > 1;
    for (int i = 0; fits && *members && i < output_count; i++) {
        if (!bz_is_float(outputs[i].dtype) && bz_elements(outputs[i].shape) == 1) continue;
        const char *member = list_member(&outputs[i], count);
        fits = member && !json_object_get(*members, member);
        if (fits) *members = bz_json_set(*members, member, json_string(outputs[i].name));
    }
    if (!*members ||
        (fits && json_object_get(*members, "output") && json_object_get(*members, "boxes")))
        return true;
    json_decref(*members);
    *members = NULL;
    return false;
}

bool bz_recognise_boxes(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members) {
    const int count = bz_own_output_count(ports->outputs, ports->output_count);
    if (count > 2) return recognise_lists(ports->outputs, count, members);
    const brazen_tensor *output = ports->outputs, *prototypes = count == 2 ? output + 1 : NULL;
    if (!count || !bz_is_float(output->dtype) || (prototypes && prototypes->shape.rank != 4))
        return false;
    const int weights = prototypes ? bz_map_grid(prototypes->shape, recipe->layout).channels : 0;
    int format = -1;
    if (output->shape.rank == 3)
        format = recognise_format(output->shape, weights, bz_size_in(recipe, ports->input.shape));
    // Rows whose number depends on data come without a batch.
    if (output->shape.rank == 2 && count < ports->output_count &&
        output->shape.dims[1] == 6 + weights)
        format = BZ_BOX_ROWS;
    if (format < 0) return false;
    size_t length = 0;
    const char *word = bz_word_at(FORMATS, format, &length);
    *members = json_pack("{s:s%, s:s, s:s*}", "format", word, length, "output", output->name,
                         "masks", prototypes ? prototypes->name : NULL);
    return true;
}
