#include "cli/run_draw.h"

#include "base/number.h"
#include "base/shape.h"
#include "cli/run_report.h"

#include <string.h>

enum { TINT = 115, COCO_KEYPOINTS = 17, MOST_IN_A_LEGEND = 12 };
#define VISIBLE_KEYPOINT 0.5F
#define LEAST_SHARE_IN_A_LEGEND 0.005F

static const void *data_of(const bz_item *item, const char *name) {
    return brazen_prediction_find(item->prediction, name)->data;
}

static brazen_status copy_photo(bz_saver *saver, const bz_item *item, brazen_tensor *out,
                                brazen_error *err) {
    BZ_TRY(bz_new_image(saver, BRAZEN_U8, item->frames->shape, out, err));
    memcpy(out->data, item->frames->data, brazen_tensor_bytes(out));
    return BRAZEN_OK;
}

static brazen_status draw_label(bz_saver *saver, const bz_item *item, const brazen_tensor *photo,
                                bz_plates *earlier, int class_index, float share, float x, float y,
                                brazen_error *err) {
    const char *label = bz_label_of(item->prediction, saver->options->labels, class_index);
    char text[256];
    if (label) snprintf(text, sizeof text, "%.200s %.0f%%", label, 100 * share);
    else snprintf(text, sizeof text, "class %d %.0f%%", class_index, 100 * share);
    return bz_draw_label(photo, &saver->typesetter, earlier, text, x, y, bz_colour_of(class_index),
                         err);
}

// With a palette where the numbers fit one, and else as 16-bit grey.
static brazen_status save_indices(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                                  const brazen_tensor *indices, int64_t highest, bool is_zero_black,
                                  brazen_error *err) {
    if (highest > UINT8_MAX) return bz_save_image(saver, format, bz_time_of(item), indices, err);
    brazen_tensor bytes = *indices;
    if (indices->dtype == BRAZEN_U16) {
        BZ_TRY(bz_new_image(saver, BRAZEN_U8, indices->shape, &bytes, err));
        for (int64_t i = 0, count = bz_elements(bytes.shape); i < count; i++)
            ((uint8_t *)bytes.data)[i] = (uint8_t)((const uint16_t *)indices->data)[i];
    }
    const char *path = NULL;
    BZ_TRY(bz_result_path(saver, format, bz_time_of(item), &path, err));
    return bz_write_indexed_png(path, &bytes, is_zero_black, err);
}

// ---- Boxes ----

static void draw_keypoints(const brazen_tensor *photo, const float (*points)[3], int count,
                           bz_colour colour) {
    // COCO's points are the nose, and then left and right: eyes, ears, shoulders, elbows, wrists,
    // hips, knees and ankles.
    static const uint8_t limbs[][2] = {{0, 1},   {0, 2},   {1, 3},   {2, 4},  {5, 6},  {5, 7},
                                       {7, 9},   {6, 8},   {8, 10},  {5, 11}, {6, 12}, {11, 12},
                                       {11, 13}, {13, 15}, {12, 14}, {14, 16}};
    for (int i = 0; count == COCO_KEYPOINTS && i < BZ_COUNT(limbs); i++) {
        const float *from = points[limbs[i][0]], *to = points[limbs[i][1]];
        if (from[2] >= VISIBLE_KEYPOINT && to[2] >= VISIBLE_KEYPOINT)
            bz_draw_line(photo, from, to, colour);
    }
    for (int i = 0; i < count; i++)
        if (points[i][2] >= VISIBLE_KEYPOINT) bz_draw_dot(photo, points[i], bz_colour_of(i));
}

// The best box is drawn last, and so lies on top. Its label has the first choice of a place.
brazen_status bz_save_boxes(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                            const brazen_tensor *boxes, brazen_error *err) {
    const brazen_tensor *masks = brazen_prediction_find(item->prediction, "masks");
    const brazen_tensor *keypoints = brazen_prediction_find(item->prediction, "keypoints");
    const brazen_tensor *oriented = brazen_prediction_find(item->prediction, "oriented");
    const float(*corners)[4] = boxes->data, *scores = data_of(item, "scores");
    const int *classes = data_of(item, "classes");
    brazen_tensor photo;
    BZ_TRY(copy_photo(saver, item, &photo, err));
    const int64_t count = boxes->shape.dims[0], pixels = bz_elements(photo.shape) / 3;
    for (int64_t i = count - 1; i >= 0; i--) {
        const bz_colour colour = bz_colour_of(classes[i]);
        for (int64_t at = 0; masks && at < pixels; at++)
            if (((const uint8_t *)masks->data)[i * pixels + at])
                bz_tint((uint8_t *)photo.data + 3 * at, colour, TINT);
        if (oriented) bz_draw_oriented_box(&photo, (const float *)oriented->data + 5 * i, colour);
        else bz_draw_box(&photo, corners[i], colour);
        const int64_t points = keypoints ? keypoints->shape.dims[1] : 0;
        if (points)
            draw_keypoints(&photo, (const float(*)[3])keypoints->data + i * points, (int)points,
                           colour);
    }
    bz_plates plates = {0};
    for (int64_t i = 0; i < count; i++)
        BZ_TRY(draw_label(saver, item, &photo, &plates, classes[i], scores[i], corners[i][0],
                          corners[i][1] - (float)bz_label_height(&photo), err));
    return bz_save_image(saver, format, bz_time_of(item), &photo, err);
}

// 0 is the background, and n the nth box. Where masks overlap, the better box has the pixel.
brazen_status bz_save_instances(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                                const brazen_tensor *masks, brazen_error *err) {
    brazen_tensor numbers;
    BZ_TRY(bz_new_image(saver, BRAZEN_U16, BZ_SHAPE(masks->shape.dims[1], masks->shape.dims[2]),
                        &numbers, err));
    const int64_t count = bz_min(masks->shape.dims[0], UINT16_MAX),
                  pixels = bz_elements(numbers.shape);
    for (int64_t i = count - 1; i >= 0; i--)
        for (int64_t at = 0; at < pixels; at++)
            if (((const uint8_t *)masks->data)[i * pixels + at])
                ((uint16_t *)numbers.data)[at] = (uint16_t)(i + 1);
    return save_indices(saver, format, item, &numbers, count, true, err);
}

// ---- Segments ----

brazen_status bz_save_segments(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                               const brazen_tensor *segments, brazen_error *err) {
    const brazen_tensor *classes = brazen_prediction_find(item->prediction, "classes");
    int64_t highest = brazen_prediction_class_count(item->prediction) - 1;
    for (int64_t i = 0; i < classes->shape.dims[0]; i++)
        highest = bz_max(highest, ((const int *)classes->data)[i]);
    return save_indices(saver, format, item, segments, highest, false, err);
}

brazen_status bz_save_overlay(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                              const brazen_tensor *segments, brazen_error *err) {
    brazen_tensor photo;
    BZ_TRY(copy_photo(saver, item, &photo, err));
    bz_colour colour = {0};
    int last = -1;
    for (int64_t at = 0, pixels = bz_elements(segments->shape); at < pixels; at++) {
        const int index = segments->dtype == BRAZEN_U8 ? ((const uint8_t *)segments->data)[at]
                                                       : ((const uint16_t *)segments->data)[at];
        if (index != last) colour = bz_colour_of(index);
        last = index;
        bz_tint((uint8_t *)photo.data + 3 * at, colour, TINT);
    }
    const brazen_tensor *shares = brazen_prediction_find(item->prediction, "shares");
    const int *classes = data_of(item, "classes"), height = bz_label_height(&photo);
    // The legend leaves most of the photo free.
    const int64_t room = bz_min(MOST_IN_A_LEGEND, photo.shape.dims[0] / 2 / height);
    bz_plates plates = {0};
    for (int i = 0; i < bz_min(shares->shape.dims[0], room); i++) {
        const float share = ((const float *)shares->data)[i];
        if (share >= LEAST_SHARE_IN_A_LEGEND)
            BZ_TRY(draw_label(saver, item, &photo, &plates, classes[i], share, 0,
                              (float)(i * height), err));
    }
    return bz_save_image(saver, format, bz_time_of(item), &photo, err);
}
