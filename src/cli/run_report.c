#include "cli/run_report.h"

#include <math.h>
#include <stdlib.h>

json_t *bz_top_classes(const brazen_predictor *predictor, bz_words labels, int count) {
    const brazen_tensor *logits = brazen_predictor_find(predictor, "logits");
    const float *shares = brazen_predictor_find(predictor, "probabilities")->data;
    const int class_count = (int)logits->shape.dims[0];
    int *order = calloc((size_t)class_count, sizeof *order);
    if (!order) return NULL;
    count = brazen_top_classes(logits->data, class_count, order, count);
    json_t *top = json_array();
    for (int i = 0; top && i < count; i++) {
        const int index = order[i];
        const char *label =
            labels.count ? labels.items[index] : brazen_predictor_label(predictor, index);
        if (json_array_append_new(top, json_pack("{s:i, s:s?, s:o?}", "index", index, "label",
                                                 label, "probability", json_real(shares[index])))) {
            json_decref(top);
            top = NULL;
        }
    }
    free(order);
    return top;
}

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
