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

json_t *bz_findings(const brazen_prediction *prediction, brazen_result_kind kind, bz_words labels,
                    int top_count) {
    if (kind == BRAZEN_RESULT_CLASSES)
        return json_pack("{s:o}", "top", top_classes(prediction, labels, top_count));
    if (kind != BRAZEN_RESULT_GEOMETRY) return json_object();
    const brazen_tensor *intrinsics = brazen_prediction_find(prediction, "intrinsics");
    return json_pack("{s:f, s:f}", "fov_x", bz_field_of_view(intrinsics, 0), "fov_y",
                     bz_field_of_view(intrinsics, 1));
}

bool bz_has_classes(brazen_result_kind kind) { return kind == BRAZEN_RESULT_CLASSES; }

// ---- Printing ----

static void print_class(const json_t *class) {
    const json_t *share = json_object_get(class, "probability");
    const char *label = json_string_value(json_object_get(class, "label"));
    const long long index = json_integer_value(json_object_get(class, "index"));
    printf("  %5.1f%%  ", json_is_real(share) ? 100 * json_real_value(share) : NAN);
    if (label) bz_print_text(stdout, label);
    printf(label ? " (%lld)\n" : "class %lld\n", index);
}

brazen_status bz_print_report(const bz_cli *cli, json_t *report, brazen_error *err) {
    bz_end_progress();
    if (cli->json || !report) return bz_print_json(report, err);
    bz_print_text(stdout, json_string_value(json_object_get(report, "input")));
    const json_t *frame = json_object_get(report, "frame"), *top = json_object_get(report, "top");
    if (frame) printf(", frame %lld", (long long)json_integer_value(frame));
    putchar('\n');
    for (size_t i = 0; i < json_array_size(top); i++) print_class(json_array_get(top, i));
    if (json_object_get(report, "fov_x"))
        printf("  field of view: %.1f x %.1f degrees\n",
               json_real_value(json_object_get(report, "fov_x")),
               json_real_value(json_object_get(report, "fov_y")));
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
