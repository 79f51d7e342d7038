#include "cli/run_report.h"

#include <math.h>
#include <stdlib.h>

// ---- Findings ----

double bz_field_of_view(const brazen_tensor *intrinsics, int axis) {
    return atan(0.5 / ((const float *)intrinsics->data)[4L * axis]) * 360 / M_PI;
}

const char *bz_label_of(const brazen_prediction *prediction, bz_words labels, int index) {
    if (!labels.count) return brazen_prediction_label(prediction, index);
    return index >= 0 && index < labels.count ? labels.items[index] : NULL;
}

static json_t *describe_class(const brazen_prediction *prediction, bz_words labels, int index) {
    return json_pack("{s:i, s:s?}", "index", index, "label",
                     bz_label_of(prediction, labels, index));
}

static json_t *top_classes(const brazen_prediction *prediction, bz_words labels, int count) {
    const float *logits = brazen_prediction_find(prediction, "logits")->data;
    const float *shares = brazen_prediction_find(prediction, "probabilities")->data;
    const int class_count = brazen_prediction_class_count(prediction);
    int *order = calloc((size_t)class_count, sizeof *order);
    if (!order) return NULL;
    count = brazen_top_classes(logits, class_count, order, count);
    json_t *top = json_array();
    for (int i = 0; i < count; i++)
        top = bz_json_append(top, bz_json_set(describe_class(prediction, labels, order[i]),
                                              "probability", bz_json_number(shares[order[i]])));
    free(order);
    return top;
}

static json_t *list_numbers(const float *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) list = bz_json_append(list, bz_json_number(numbers[i]));
    return list;
}

static json_t *list_boxes(const brazen_prediction *prediction, bz_words labels) {
    const brazen_tensor *boxes = brazen_prediction_find(prediction, "boxes");
    const brazen_tensor *keypoints = brazen_prediction_find(prediction, "keypoints");
    const brazen_tensor *oriented = brazen_prediction_find(prediction, "oriented");
    const float *scores = brazen_prediction_find(prediction, "scores")->data;
    const int *classes = brazen_prediction_find(prediction, "classes")->data;
    json_t *list = json_array();
    for (int64_t i = 0; i < boxes->shape.dims[0]; i++) {
        json_t *box = bz_json_set(describe_class(prediction, labels, classes[i]), "score",
                                  bz_json_number(scores[i]));
        box = bz_json_set(box, "box", list_numbers((const float *)boxes->data + 4 * i, 4));
        if (oriented)
            box = bz_json_set(box, "oriented",
                              list_numbers((const float *)oriented->data + 5 * i, 5));
        if (keypoints) {
            const int64_t count = keypoints->shape.dims[1];
            json_t *points = json_array();
            for (int64_t k = i * count; k < (i + 1) * count; k++)
                points =
                    bz_json_append(points, list_numbers((const float *)keypoints->data + 3 * k, 3));
            box = bz_json_set(box, "keypoints", points);
        }
        list = bz_json_append(list, box);
    }
    return list;
}

static json_t *list_shares(const brazen_prediction *prediction, bz_words labels) {
    const brazen_tensor *classes = brazen_prediction_find(prediction, "classes");
    const float *shares = brazen_prediction_find(prediction, "shares")->data;
    json_t *list = json_array();
    for (int64_t i = 0; i < classes->shape.dims[0]; i++)
        list = bz_json_append(
            list, bz_json_set(describe_class(prediction, labels, ((const int *)classes->data)[i]),
                              "share", bz_json_number(shares[i])));
    return list;
}

json_t *bz_findings(const brazen_prediction *prediction, brazen_result_kind kind, bz_words labels,
                    int top_count) {
    if (kind == BRAZEN_RESULT_CLASSES)
        return json_pack("{s:o}", "top", top_classes(prediction, labels, top_count));
    if (kind == BRAZEN_RESULT_BOXES)
        return json_pack("{s:o}", "boxes", list_boxes(prediction, labels));
    if (kind == BRAZEN_RESULT_SEGMENTS)
        return json_pack("{s:o}", "classes", list_shares(prediction, labels));
    if (kind != BRAZEN_RESULT_GEOMETRY) return json_object();
    const brazen_tensor *intrinsics = brazen_prediction_find(prediction, "intrinsics");
    return json_pack("{s:f, s:f}", "fov_x", bz_field_of_view(intrinsics, 0), "fov_y",
                     bz_field_of_view(intrinsics, 1));
}

bool bz_has_classes(brazen_result_kind kind) {
    return kind == BRAZEN_RESULT_CLASSES || kind == BRAZEN_RESULT_BOXES ||
           kind == BRAZEN_RESULT_SEGMENTS;
}

// ---- Printing ----

static void print_class(const json_t *class, const char *measure) {
    const json_t *share = json_object_get(class, measure), *box = json_object_get(class, "box");
    const char *label = json_string_value(json_object_get(class, "label"));
    const long long index = json_integer_value(json_object_get(class, "index"));
    printf("  %5.1f%%  ", json_is_real(share) ? 100 * json_real_value(share) : NAN);
    if (label) bz_print_text(stdout, label);
    printf(label ? " (%lld)" : "class %lld", index);
    static const char *const before[] = {" from ", ",", " to ", ","};
    for (size_t i = 0; box && i < 4; i++)
        printf("%s%lld", before[i], llround(json_real_value(json_array_get(box, i))));
    putchar('\n');
}

static void print_findings(const json_t *report) {
    static const char *const lists[][2] = {
        {"top", "probability"}, {"boxes", "score"}, {"classes", "share"}};
    for (int which = 0; which < BZ_COUNT(lists); which++) {
        const json_t *list = json_object_get(report, lists[which][0]);
        for (size_t i = 0; i < json_array_size(list); i++)
            print_class(json_array_get(list, i), lists[which][1]);
        if (list && !json_array_size(list)) puts("  nothing found");
    }
    if (json_object_get(report, "fov_x"))
        printf("  field of view: %.1f x %.1f degrees\n",
               json_real_value(json_object_get(report, "fov_x")),
               json_real_value(json_object_get(report, "fov_y")));
}

brazen_status bz_print_report(const bz_cli *cli, json_t *report, brazen_error *err) {
    bz_end_progress();
    if (cli->json || !report) return bz_print_json(report, err);
    bz_print_text(stdout, json_string_value(json_object_get(report, "input")));
    const json_t *frame = json_object_get(report, "frame");
    const char *second = json_string_value(json_object_get(report, "second"));
    if (second) fputs(" and ", stdout);
    bz_print_text(stdout, second);
    if (frame) printf(", frame %lld", (long long)json_integer_value(frame));
    putchar('\n');
    print_findings(report);
    json_t *files = json_object_get(report, "files");
    for (void *file = json_object_iter(files); file; file = json_object_iter_next(files, file)) {
        fputs("  ", stdout);
        bz_print_text(stdout, json_string_value(json_object_iter_value(file)));
        putchar('\n');
    }
    fflush(stdout);
    json_decref(report);
    return BRAZEN_OK;
}
